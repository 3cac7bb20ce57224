"""What PPO and A2C call in place of torch, when both of their networks are small MLPs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from rlverdict.agents.deep.distributions import DiagonalGaussian, Softmax
from rlverdict.agents.deep.optimizer import BAD_WEIGHTS, Optimizer, require_finite_norm
from rlverdict.agents.deep.rollout import Estimates, Passes, Rollout
from rlverdict.agents.deep.settings import OnPolicySettings
from rlverdict.agents.history import Diverged
from rlverdict.fast.fused import policy_gradient
from rlverdict.fast.fused.descent import all_finite
from rlverdict.fast.fused.mlp import Mlp, forward
from rlverdict.fast.fused.moments import Moments
from rlverdict.fast.fused.parameters import FlatParameters, is_small_mlp
from rlverdict.fast.fused.policy_gradient import Experience, LossSettings, Networks
from rlverdict.jit.kernel import Floats, aligned_zeros


def can_fuse(modules: Sequence[Any], n_inputs: int) -> bool:
    """`modules` are the actor, the distribution and the critic."""
    actor, distribution, critic = modules
    parameters = [parameter for module in modules for parameter in module.parameters()]
    return (
        is_small_mlp(actor)
        and is_small_mlp(critic)
        and type(distribution) in (Softmax, DiagonalGaussian)
        and (actor[0].in_features, actor[-1].out_features) == (n_inputs, distribution.n_outputs)
        and (critic[0].in_features, critic[-1].out_features) == (n_inputs, 1)
        and all(parameter.requires_grad for parameter in parameters)
        and len(set(parameters)) == len(parameters)
    )


class FusedActorCritic:
    def __init__(self, modules: Sequence[nn.Module], settings: OnPolicySettings) -> None:
        self.flat, self._settings = FlatParameters(modules), settings
        self._moments: Any = None

    def moments_of(self, optimizer: Optimizer) -> Moments:
        """`update` must be called within it."""
        if not (self._moments and self._moments.optimizer is optimizer):
            self._moments = Moments(self.flat, optimizer)
        return self._moments

    def give_moments_to(self, agent: Any) -> None:
        """For an instance that release 1 pickled, which held the optimiser's state itself."""
        descent = vars(self)["_descent"]
        if descent.n_steps[0] and self.flat.holds(list(agent._modules().children())):
            Moments(self.flat, agent.optimizer, descent).give_back()

    def outputs(self, features: Floats) -> Floats:
        networks = self._networks
        return _apply(networks.actor, features, networks.outputs.shape[1])

    def values(self, features: Floats) -> Floats:
        return _apply(self._networks.critic, features, 1)

    def travelling_actor(self) -> Mlp:
        """With room for one row and no backward pass, so that it is small to send."""
        actor = self.flat.mlp(self.flat.modules[0], 1)
        return actor._replace(gradient=actor.gradient[:0], scratch=actor.scratch[:0])

    @property
    def actor(self) -> Mlp:
        return self._networks.actor

    def update(
        self, rollout: Rollout, estimates: Estimates, passes: Passes, learning_rate: float
    ) -> dict[str, float]:
        settings, (rewards, values, next_values, goes_on) = self._settings, estimates
        errors: Any = rewards + settings.gamma * next_values - values
        policy_gradient.accumulate_errors(errors, goes_on, settings.gamma * settings.gae_lambda)
        experience = Experience(
            rollout.features,
            rollout.choices,
            np.empty(rollout.size),
            errors.ravel(),
            (errors + values).ravel(),
        )
        objective = LossSettings(
            passes.eps_clip is not None,
            float(passes.eps_clip or 0),
            settings.normalize_advantage,
            float(settings.entr_coef),
            float(settings.vf_coef),
        )
        descent = self._moments.descent
        policy_loss, value_loss, entropy, norm = policy_gradient.update(
            self._networks, descent, experience, passes.orders, objective, learning_rate
        )
        loss = policy_loss + settings.vf_coef * value_loss - settings.entr_coef * entropy
        require_finite_norm(norm, loss)
        if not all_finite(self.flat.values):
            raise Diverged(BAD_WEIGHTS)
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    @cached_property
    def _networks(self) -> Networks:
        flat, rows = self.flat, self._settings.rows_per_step
        actor, distribution, critic = flat.modules
        log_std = log_std_gradient = np.zeros(0, np.float32)
        if isinstance(distribution, DiagonalGaussian):
            log_std = flat.part(flat.values, distribution.log_std)
            log_std_gradient = flat.part(flat.gradient, distribution.log_std)
        nets = flat.mlp(actor, rows), flat.mlp(critic, rows)
        n_inputs, n_outputs = nets[0].layers[0, 0], nets[0].layers[-1, 1]
        minibatch = (aligned_zeros(rows, width) for width in (n_inputs, n_outputs, 1))
        return Networks(*nets, log_std, log_std_gradient, *minibatch)


def _apply(net: Mlp, features: Floats, n_outputs: int) -> Floats:
    outputs = np.empty((len(features), n_outputs), np.float32)
    forward(net, features, outputs)
    return outputs
