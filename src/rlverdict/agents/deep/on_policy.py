"""What PPO and A2C share: two networks, and the loop that collects a rollout for each update."""

import warnings
from copy import deepcopy
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.base import AgentSettings, Arrays, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.agent import DeepAgent
from rlverdict.agents.deep.distributions import DiagonalGaussian, Softmax
from rlverdict.agents.deep.features import RewardScaler
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.deep.rollout import (
    BAD_OUTPUTS,
    Batch,
    Estimates,
    Floats,
    Passes,
    Rollout,
    generalised_advantages,
)
from rlverdict.agents.deep.settings import OnPolicySettings
from rlverdict.agents.history import Diverged
from rlverdict.common.wording import listed
from rlverdict.envs.making import time_limit
from rlverdict.fast.distant_env import DistantEnv, play_ahead, reset_ahead, step_ahead
from rlverdict.fast.fused.choice import is_as_shipped

if TYPE_CHECKING:
    from rlverdict.fast.fused.actor_critic import FusedActorCritic

# The methods that compiled code would bypass.
_LEARNING = (
    "update",
    "descend",
    "log_prob_and_entropy",
    "optimizer",
    "_batch",
    "_minibatches",
    "_modules",
)
_OF_THE_SHARED_LOOP = ("act", "learn", "end_episode")
_OF_OTHER_AGENTS = ("loss", "train")  # what a variant of DQN, or of Stable-Baselines3, overrides
_PLAYING = ("reward_to_learn", "_collect", "_plan", "_outputs")


class OnPolicyAgent(DeepAgent):
    """An actor and a critic that learn from each rollout once. A subclass writes `update`."""

    Settings: ClassVar[type[AgentSettings]] = OnPolicySettings
    action_spaces = (Discrete, Box)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        shape = (settings.n_steps, settings.n_envs)
        self.rollout = Rollout(shape, self.features, self.distribution.choice_size)
        self._optimizer: Optimizer | None = None
        self._scale_rewards = RewardScaler(settings.n_envs, settings.gamma)
        self._logits_by_state: NDArray[np.float64] | None = None
        self._fused: FusedActorCritic | None = None
        self._fuse()

    def update(self, batch: Batch) -> dict[str, float]:
        """Learn from one rollout, and return the scalars to log."""
        raise NotImplementedError

    def descend(self, policy_loss: Tensor, entropy: Tensor, batch: Batch) -> dict[str, float]:
        """One step on policy_loss + vf_coef·mean (V − return)² − entr_coef·entropy."""
        settings = self.settings
        values = self.value_net(batch.features).squeeze(1)
        value_loss = nn.functional.mse_loss(values, batch.returns)
        loss = policy_loss.add(value_loss, alpha=settings.vf_coef)
        if settings.entr_coef:
            loss = loss - settings.entr_coef * entropy
        learning_rate = self.scheduled(settings.learning_rate, settings.learning_rate_schedule)
        self.optimizer.step(loss, learning_rate)
        return {
            "policy_loss": policy_loss.item(),
            "value_loss": value_loss.item(),
            "entropy": entropy.item(),
        }

    def log_prob_and_entropy(self, features: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        return self.distribution.log_prob_and_entropy(self.policy_net(features), choices)

    @property
    def optimizer(self) -> Optimizer:
        if self._optimizer is None:
            rule, max_grad_norm = self.settings.optimizer, self.settings.max_grad_norm
            self._optimizer = Optimizer(self._modules().parameters(), rule, max_grad_norm)
        return self._optimizer

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.99]),
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "entr_coef": trial.suggest_float("entr_coef", 1e-8, 0.1, log=True),
        }

    # Training

    def advance(self, limit: Limit) -> None:
        history = self.history
        if history.steps == 0 and not history.reached(limit):
            for caution in self.cautions():
                warnings.warn(caution, stacklevel=2)
        while len(self.envs) < self.settings.n_envs:
            self.add_env()
        self._fuse()
        turn = self.rollout.played % len(self.envs)
        # An environment replaced on resuming has lost the observation its choice was made for.
        if turn and any(env.observation is None for env in self.envs[turn:]):
            self._plan(turn)
        is_fused = self._updates_fused()
        has_twins = self._plays_on_twins()
        while not history.reached(limit):
            # A subclass's update may change the environments.
            if self._fused and has_twins and (is_fused or self._plays_on_twins()):
                self._play_on_twins(self._fused, limit, is_fused)
            else:
                self._collect(limit)
            self._learn_if_due(is_fused)

    def cautions(self) -> list[str]:
        return self._uncalled_methods() + self._short_budget()

    def _uncalled_methods(self) -> list[str]:
        uncalled = [name for name in _OF_THE_SHARED_LOOP if not is_as_shipped(self, [name])]
        if is_as_shipped(self, _LEARNING):  # then nothing of the subclass's can call these
            uncalled += [name for name in _OF_OTHER_AGENTS if hasattr(type(self), name)]
        if not uncalled or not is_as_shipped(self, ["advance"]):  # its own loop may call them
            return []
        return [
            f"{type(self).__name__} defines {listed(uncalled)}, which PPO and A2C never call: they "
            "collect whole rollouts. Override update(batch) to change what is learnt, or "
            "reward_to_learn(transition) to shape rewards."
        ]

    def _short_budget(self) -> list[str]:
        """This does not count as reading the budget."""
        budget, size = self._budget, self.rollout.size
        longest = self.horizon or time_limit(self.env)
        if budget.steps:
            most_steps = budget.steps
        elif longest:
            most_steps = (budget.amount + self.settings.n_envs - 1) * longest
        else:
            return []
        if most_steps >= size:
            return []
        return [
            f"{type(self).__name__} will learn nothing: its budget of {budget} ends before its "
            f"first update, at n_steps × n_envs = {size:,} steps. "
            "Lower n_steps or raise the budget."
        ]

    def _collect(self, limit: Limit) -> None:
        rollout, envs = self.rollout, self.envs
        travelling = self._fused if self._actors_can_choose() else None
        while (i := rollout.played) < rollout.size and not self.history.reached(limit):
            turn = i % len(envs)
            if turn == 0:
                if travelling and not self.env.answers_ahead:
                    self._send_policy(travelling, limit)
                self._plan(turn)
            transition = envs[turn].play(self.distribution.to_action(rollout.choices[i]))
            rollout.add(transition, self.reward_to_learn(transition))

    def _plan(self, turn: int) -> None:
        envs, rollout = self.envs[turn:], self.rollout
        has_actors = self._has_actors
        if has_actors:
            reset_ahead(envs)
        rows = self.features([env.observe() for env in envs], learn=True)
        rollout.plan(rows, self.distribution.sample(self._outputs(rows), self.training_rng))
        if has_actors and not all(env.answers_ahead for env in envs):
            step_ahead(envs, map(self.distribution.to_action, rollout.choices[rollout.played :]))

    @property
    def _has_actors(self) -> bool:
        return isinstance(self.env.env, DistantEnv)

    def _actors_can_choose(self) -> bool:
        """Whether a copy's actions follow from the weights, the noise and that copy alone."""
        is_plain = self.features.moments is None and self.features.frame_stack == 1
        return (
            self._has_actors and is_plain and self.bonus is None and is_as_shipped(self, _PLAYING)
        )

    def _send_policy(self, fused: "FusedActorCritic", limit: Limit) -> None:
        """Have the actors play the rounds that are sure to come before an update or a pause,
        either of which may change the policy or the environments."""
        from rlverdict.fast.fused.stretch import ActorRollout

        history, rollout, envs = self.history, self.rollout, self.envs
        to_pause = min(limit.steps - history.steps, limit.episodes - history.episodes)
        rounds = min(rollout.size - rollout.played, to_pause) // len(envs)
        if rounds < 2:
            return
        shape = (rounds, len(envs), self.distribution.n_outputs)
        noise = self.distribution.noise(shape, deepcopy(self.training_rng))
        net = fused.travelling_actor()
        play_ahead(
            {
                e: ActorRollout(
                    net, self.features, own, e.observation, e.h, e.horizon, e.first_seed
                )
                for e, own in zip(envs, noise.swapaxes(0, 1), strict=True)
            }
        )

    @property
    def copies_for_actors(self) -> int:
        """How many copies of the environment could step at once in other processes."""
        return 0 if self.implementation["environment"] == "compiled" else self.settings.n_envs

    def _learn_if_due(self, is_fused: bool) -> None:
        settings, rollout = self.settings, self.rollout
        if rollout.played < rollout.size:
            return
        rollout.played, self._logits_by_state = 0, None
        estimates = rollout.estimates(self.features, self._values)
        if settings.normalize:
            continued = rollout.h.reshape(rollout.shape) > 0
            estimates = estimates._replace(
                rewards=self._scale_rewards(estimates.rewards, continued)
            )
        if self._fused and is_fused:
            learning_rate = self.scheduled(settings.learning_rate, settings.learning_rate_schedule)
            scalars = self._fused.update(rollout, estimates, self._passes(), learning_rate)
        else:
            batch = self._batch(estimates)
            with self._training_mode():
                scalars = self.update(batch) or {}
            self.optimizer.require_finite_weights()
        for name, value in scalars.items():
            self.log(name, value)
        self.log_bonus()

    @torch.no_grad()
    def _batch(self, estimates: Estimates) -> Batch:
        settings, rollout = self.settings, self.rollout
        advantages = generalised_advantages(*estimates, settings.gamma, settings.gae_lambda)
        features = self.features.tensor(rollout.features, self.device)
        choices = self.distribution.from_stored(self._tensor(rollout.choices))
        # The policy has not changed since it chose, so one pass now saves work at every step.
        log_probs, _ = self.log_prob_and_entropy(features, choices)
        returns = self._tensor((advantages + estimates.values).ravel())
        return Batch(features, choices, log_probs, self._tensor(advantages.ravel()), returns)

    # Compiled code

    @property
    def implementation(self) -> dict[str, str]:
        """Which code computes the updates, and which plays the training environment."""
        self._fuse()
        return {
            "update": "fused" if self._updates_fused() else "torch",
            "environment": "compiled" if self._plays_on_twins() else "python",
        }

    def fit_statistics(self) -> dict[str, Any]:
        return {**super().fit_statistics(), "implementation": self.implementation}

    def _passes(self) -> Passes:
        """What `update` does, as a fused update needs to be told."""
        raise NotImplementedError

    def _fuse(self) -> None:
        """Hand the networks to the kernels, or take them back if they no longer qualify."""
        if not self.settings.fused or self._has_users_network or self.features.images:
            return
        from rlverdict.fast.fused.actor_critic import FusedActorCritic, can_fuse

        modules = (self.policy_net, self.distribution, self.value_net)
        if not can_fuse(modules, self.features.size):
            self._fused = None
        elif not (self._fused and self._fused.flat.holds(modules)):
            self._fused = FusedActorCritic(modules, self.settings)

    def _updates_fused(self) -> bool:
        return self._fused is not None and is_as_shipped(self, _LEARNING)

    def _plays_on_twins(self) -> bool:
        if not (self._fused and self.settings.allows_twin and self.bonus is None):
            return False
        from rlverdict.fast.envs.compiled_envs import can_stand_in

        return is_as_shipped(self, _PLAYING) and can_stand_in(self.envs)

    def _play_on_twins(self, fused: "FusedActorCritic", limit: Limit, is_fused: bool) -> None:
        """Until `limit`, or until an update in torch is due, which may look at the environments."""
        from rlverdict.fast.envs.compiled_envs import CompiledEnvs

        with CompiledEnvs(self.envs) as stand_in:
            while self.rollout.played < self.rollout.size and not self.history.reached(limit):
                with stand_in.block(limit) as twins:
                    fused.collect(twins, self.rollout, self.training_rng)
                if is_fused:
                    self._learn_if_due(is_fused)

    # The policy

    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> Any:
        """The most likely action, or a draw from the policy. The stage plays no part."""
        outputs, distribution = self._outputs(self._policy_row(observation, h)), self.distribution
        choices = (
            distribution.mode(outputs) if deterministic else distribution.sample(outputs, self.rng)
        )
        return distribution.to_action(choices[0])

    def action_probabilities(
        self, h: int = 0, deterministic: bool = True
    ) -> NDArray[np.float64] | None:
        if self._logits_by_state is None:  # Exact evaluation asks again at every stage.
            self._logits_by_state = self._scores_by_state()
        if (logits := self._logits_by_state) is None:
            return None
        if deterministic:
            return np.eye(logits.shape[1])[self.distribution.mode(logits)]
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        self._logits_by_state = None
        self._fuse()

    # The networks

    def _build_networks(self) -> None:
        settings, actions = self.settings, self.env.action_space
        self.distribution: Softmax | DiagonalGaussian
        if isinstance(actions, Discrete):
            self.distribution = Softmax(actions)
        elif isinstance(actions, Box) and np.issubdtype(actions.low.dtype, np.floating):
            self.distribution = DiagonalGaussian(actions, settings.log_std_init)
        else:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs a Box of actions to hold floats, not {actions.dtype}."
            )
        # A small last layer starts the policy near uniform.
        self.policy_net = self._network("policy_net", self.distribution.n_outputs, 0.01)
        self.value_net = self._network("value_net", 1, 1.0)

    def _decider(self) -> nn.Module:
        return self.policy_net

    def _actor(self) -> nn.Module:
        return nn.ModuleDict({"policy_net": self.policy_net, "distribution": self.distribution})

    def _modules(self) -> nn.Module:
        return nn.ModuleList([self.policy_net, self.distribution, self.value_net])

    def _outputs(self, rows: NDArray[Any]) -> Floats:
        if self._fused:
            return self._fused.outputs(rows)
        outputs = self._through(self.policy_net, rows)
        if not np.isfinite(outputs).all():
            raise Diverged(BAD_OUTPUTS)
        return outputs

    def _values(self, rows: NDArray[Any]) -> Floats:
        return (
            self._fused.values(rows) if self._fused else self._through(self.value_net, rows)[:, 0]
        )

    @torch.no_grad()
    def _through(self, network: nn.Module, rows: NDArray[Any]) -> Floats:
        return network(self.features.tensor(rows, self.device)).numpy(force=True)

    def _tensor(self, array: Floats) -> Tensor:
        # Always a copy: torch aligns its own memory, and rounding in BLAS can depend on alignment.
        return torch.from_numpy(array).to(self.device, torch.float32, copy=True)
