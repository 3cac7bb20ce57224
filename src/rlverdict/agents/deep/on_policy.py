"""What PPO and A2C share: two networks, and the loop that collects a rollout for each update."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.base import Agent, AgentSettings, Arrays, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.deep.distributions import DiagonalGaussian, Softmax
from rlverdict.agents.deep.features import ObservationFeatures, RewardScaler
from rlverdict.agents.deep.networks import build_network, seeded_torch, usable_device
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.deep.rollout import Batch, Floats, Rollout, generalised_advantages
from rlverdict.agents.deep.settings import OnPolicySettings, Schedule
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import UserError
from rlverdict.envs.making import time_limit

_STATES_AT_ONCE = 512


class OnPolicyAgent(Agent):
    """An actor and a critic that learn from each rollout once. A subclass writes `update`."""

    Settings: ClassVar[type[AgentSettings]] = OnPolicySettings
    action_spaces = (Discrete, Box)
    default_budget = Budget(steps=100_000)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        try:
            self._build_networks()
        except UserError:
            self.close()
            raise
        settings = self.settings
        self.rollout = Rollout(settings.n_steps, settings.n_envs)
        self._optimizer: Optimizer | None = None
        self._scale_rewards = RewardScaler(settings.n_envs, settings.gamma)
        self._logits_by_state: Floats | None = None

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

    def scheduled(self, first_value: float, schedule: Schedule) -> float:
        if schedule == "constant":
            return first_value
        return first_value * max(0.0, 1 - self.history.spent(self.budget) / self.budget.amount)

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
        while not history.reached(limit):
            self._collect(limit)
            if len(self.rollout.transitions) == self.rollout.size:
                self._learn_from_rollout()

    def cautions(self) -> list[str]:
        """Legal settings that are probably a mistake. This does not count as reading the budget."""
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

    @torch.no_grad()
    def _collect(self, limit: Limit) -> None:
        rollout, envs = self.rollout, self.envs
        while (i := len(rollout.transitions)) < rollout.size and not self.history.reached(limit):
            turn = i % len(envs)
            # An environment replaced on resuming has lost the observation its choice was made for.
            if turn == 0 or envs[turn].observation is None:
                features = self.features([env.observe() for env in envs[turn:]], learn=True)
                rollout.plan(features, self.distribution.sample(self._outputs(features), self.rng))
            action = self.distribution.to_action(rollout.choices[i])
            rollout.transitions.append(envs[turn].play(action))

    def _learn_from_rollout(self) -> None:
        batch = self._batch(self.rollout)
        self.rollout = Rollout(*self.rollout.shape)
        with self._training_mode():
            scalars = self.update(batch)
        self._logits_by_state = None
        for name, value in scalars.items():
            self.log(name, value)
        self.optimizer.require_finite_weights()

    @torch.no_grad()
    def _batch(self, rollout: Rollout) -> Batch:
        settings = self.settings
        rewards = rollout.column("reward")
        if settings.normalize:
            rewards = self._scale_rewards(rewards, rollout.column("h") > 0)
        values, next_values, goes_on = rollout.values(self.features, self._values)
        advantages = generalised_advantages(
            rewards, values, next_values, goes_on, settings.gamma, settings.gae_lambda
        )
        features = self._tensor(np.array(rollout.features))
        choices = torch.tensor(np.array(rollout.choices), device=self.device)
        # The policy has not changed since it chose, so one pass now saves work at every step.
        log_probs, _ = self.log_prob_and_entropy(features, choices)
        returns = self._tensor((advantages + values).ravel())
        return Batch(features, choices, log_probs, self._tensor(advantages.ravel()), returns)

    @contextmanager
    def _training_mode(self) -> Iterator[None]:
        """A user's network may hold dropout or batch normalisation; the default ones do not."""
        if self.settings.policy_net_fn is None and self.settings.value_net_fn is None:
            yield
            return
        with seeded_torch(self.rng, self.device):
            self._modules().train()
            try:
                yield
            finally:
                self._modules().eval()

    # The policy

    @torch.no_grad()
    def policy(self, observation: Any, h: int = 0, deterministic: bool = True) -> Any:
        """The most likely action, or a draw from the policy. The stage plays no part."""
        outputs, distribution = self._outputs(self.features([observation])), self.distribution
        choices = (
            distribution.mode(outputs) if deterministic else distribution.sample(outputs, self.rng)
        )
        return distribution.to_action(choices[0])

    @torch.no_grad()
    def action_probabilities(
        self, h: int = 0, deterministic: bool = True
    ) -> NDArray[np.float64] | None:
        space = self.features.space
        if not (isinstance(space, Discrete) and isinstance(self.distribution, Softmax)):
            return None
        if self._logits_by_state is None:  # Exact evaluation asks again at every stage.
            states = range(space.start, space.start + space.n)
            blocks = [states[i : i + _STATES_AT_ONCE] for i in range(0, space.n, _STATES_AT_ONCE)]
            self._logits_by_state = np.concatenate(
                [self._outputs(self.features(b)) for b in blocks]
            )
        logits = self._logits_by_state.astype(np.float64)
        if deterministic:
            return np.eye(logits.shape[1])[self.distribution.mode(logits)]
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def export_policy(self) -> Arrays:
        weights = self._actor().state_dict()
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}
        if (moments := self.features.moments) is not None:
            arrays["observation_mean"] = moments.mean.copy()
            arrays["observation_variance"] = moments.variance.copy()
        return arrays

    def import_policy(self, arrays: Arrays) -> None:
        wanted = {name: array.shape for name, array in self.export_policy().items()}
        found = {name: np.shape(array) for name, array in arrays.items()}
        if misfits := sorted(n for n in {*wanted, *found} if wanted.get(n) != found.get(n)):
            raise UserError(
                f"The stored policy does not fit this {type(self).__name__} (see '{misfits[0]}'). "
                "Use the settings and the spaces that it was trained with."
            )
        actor = self._actor()
        actor.load_state_dict({name: torch.tensor(arrays[name]) for name in actor.state_dict()})
        if (moments := self.features.moments) is not None:
            moments.mean = np.array(arrays["observation_mean"])
            moments.variance = np.array(arrays["observation_variance"])
        self._logits_by_state = None

    # The networks

    def _build_networks(self) -> None:
        settings, observations = self.settings, self.env.observation_space
        actions = self.env.action_space
        if not observations.is_np_flattenable:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs observations of a fixed size, not {observations}."
            )
        self.distribution: Softmax | DiagonalGaussian
        if isinstance(actions, Discrete):
            self.distribution = Softmax(actions)
        elif isinstance(actions, Box) and np.issubdtype(actions.low.dtype, np.floating):
            self.distribution = DiagonalGaussian(actions, settings.log_std_init)
        else:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs a Box of actions to hold floats, not {actions.dtype}."
            )
        self.device = usable_device(settings.device)
        self.features = ObservationFeatures(observations, settings.normalize)
        actor_sizes = (self.features.size, self.distribution.n_outputs)
        critic_sizes = (self.features.size, 1)
        with seeded_torch(self.rng, self.device):
            # A small last layer starts the policy near uniform.
            self.policy_net = build_network(
                "policy_net", settings.policy_net_fn, settings.policy_net_kwargs, actor_sizes, 0.01
            )
            self.value_net = build_network(
                "value_net", settings.value_net_fn, settings.value_net_kwargs, critic_sizes, 1.0
            )
        self._modules().to(self.device)

    def _actor(self) -> nn.Module:
        return nn.ModuleDict({"policy_net": self.policy_net, "distribution": self.distribution})

    def _modules(self) -> nn.Module:
        return nn.ModuleList([self.policy_net, self.distribution, self.value_net])

    def _outputs(self, features: Floats) -> Floats:
        outputs = self.policy_net(self._tensor(features)).numpy(force=True)
        if not np.isfinite(outputs).all():
            raise Diverged("the policy network gave a NaN or an infinite number")
        return outputs

    def _values(self, features: Floats) -> Floats:
        return self.value_net(self._tensor(features)).squeeze(1).numpy(force=True)

    def _tensor(self, array: Floats) -> Tensor:
        # Always a copy: torch aligns its own memory, and rounding in BLAS can depend on alignment.
        return torch.from_numpy(array).to(self.device, torch.float32, copy=True)
