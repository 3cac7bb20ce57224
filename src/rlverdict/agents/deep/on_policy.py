"""What PPO and A2C share: two networks, and the loop that collects a rollout for each update."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.backend import is_as_shipped, warn_once
from rlverdict.agents.base import Agent, AgentSettings, Arrays, Trial, UnsupportedEnvironment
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
    Rollout,
    generalised_advantages,
)
from rlverdict.agents.deep.settings import OnPolicySettings
from rlverdict.agents.history import Diverged
from rlverdict.common.wording import listed
from rlverdict.envs.making import time_limit

_LEARNING = ("update", "descend", "log_prob_and_entropy", "optimizer", "_batch", "_minibatches")
_OF_THE_SHARED_LOOP = ("act", "learn", "end_episode")
_OF_OTHER_AGENTS = ("loss", "train")  # what a variant of DQN, or of Stable-Baselines3, overrides


class OnPolicyAgent(DeepAgent):
    """An actor and a critic that learn from each rollout once. A subclass writes `update`."""

    Settings: ClassVar[type[AgentSettings]] = OnPolicySettings
    action_spaces = (Discrete, Box)
    _optimizer: Optimizer | None = None

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        shape = (settings.n_steps, settings.n_envs)
        self.rollout = Rollout(shape, self.features, self.distribution.choice_size)
        self._scale_rewards = RewardScaler(settings.n_envs, settings.gamma)
        self._logits_by_state: NDArray[np.float64] | None = None
        self._choose_backend()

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
        history, rollout = self.history, self.rollout
        while len(self.envs) < self.settings.n_envs:
            self.add_env()
        backend = self._choose_backend()
        turn = rollout.played % len(self.envs)
        # An environment replaced on resuming has lost the observation its choice was made for.
        if turn and any(env.observation is None for env in self.envs[turn:]):
            self._plan(turn)
        if history.reached(limit):
            return
        warn_once(self, backend.cautions + (self.cautions() if history.steps == 0 else []))
        with backend.training(self):
            while not history.reached(limit):
                backend.collect(self, limit)  # `_collect`, or the same in less time
                if rollout.played == rollout.size:
                    rollout.played, self._logits_by_state = 0, None
                    for name, value in backend.update(self).items():  # likewise `_train`
                        self.log(name, value)
                    self.log_bonus()

    def _collect(self, limit: Limit) -> None:
        rollout, envs = self.rollout, self.envs
        while (i := rollout.played) < rollout.size and not self.history.reached(limit):
            turn = i % len(envs)
            if turn == 0:
                self._plan(turn)
            transition = envs[turn].play(self.distribution.to_action(rollout.choices[i]))
            rollout.add(transition, self.reward_to_learn(transition))

    def _plan(self, turn: int) -> None:
        """Choose the actions of all copies from `turn` on, in one pass of the network."""
        rows = self.features([env.observe() for env in self.envs[turn:]], learn=True)
        self.rollout.plan(rows, self.distribution.sample(self._outputs(rows), self.training_rng))

    def _train(self) -> dict[str, float]:
        batch = self._batch(self._estimates())
        with self._training_mode():
            scalars = self.update(batch) or {}
        self.optimizer.require_finite_weights()
        return scalars

    def _estimates(self) -> Estimates:
        rollout = self.rollout
        estimates = rollout.estimates(self.features, self._values)
        if not self.settings.normalize:
            return estimates
        continued = rollout.h.reshape(rollout.shape) > 0
        return estimates._replace(rewards=self._scale_rewards(estimates.rewards, continued))

    def _batch(self, estimates: Estimates) -> Batch:
        settings, rollout = self.settings, self.rollout
        advantages = generalised_advantages(*estimates, settings.gamma, settings.gae_lambda)
        features = self.features.tensor(rollout.features, self.device)
        choices = self.distribution.from_stored(self._tensor(rollout.choices))
        # The policy has not changed since it chose, so one pass now saves work at every step.
        with torch.no_grad():
            log_probs, _ = self.log_prob_and_entropy(features, choices)
        returns = self._tensor((advantages + estimates.values).ravel())
        return Batch(features, choices, log_probs, self._tensor(advantages.ravel()), returns)

    # What is reported

    @property
    def implementation(self) -> dict[str, str]:
        """Which code computes the updates, and which plays the training environment."""
        return dict(self._choose_backend().implementation)

    @property
    def copies_for_actors(self) -> int:
        """How many copies of the environment could step at once in other processes."""
        return 0 if self.implementation["environment"] == "compiled" else self.settings.n_envs

    def fit_statistics(self) -> dict[str, Any]:
        return {**super().fit_statistics(), "implementation": self.implementation}

    def cautions(self) -> list[str]:
        return self._uncalled_methods() + self._short_budget() + self._backend.cautions

    def _uncalled_methods(self) -> list[str]:
        uncalled = [name for name in _OF_THE_SHARED_LOOP if self._redefines(name)]
        if is_as_shipped(self, _LEARNING):  # then nothing of the subclass's can call these
            uncalled += [name for name in _OF_OTHER_AGENTS if hasattr(type(self), name)]
        if not uncalled or not is_as_shipped(self, ["advance"]):  # its own loop may call them
            return []
        return [
            f"{type(self).__name__} defines {listed(uncalled)}, which PPO and A2C never call: they "
            "collect whole rollouts. Override update(batch) to change what is learnt, or "
            "reward_to_learn(transition) to shape rewards."
        ]

    def _redefines(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(Agent, name)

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
        self._choose_backend()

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
        return self._backend.outputs(self, self.policy_net, rows)

    def _values(self, rows: NDArray[Any]) -> Floats:
        return self._backend.outputs(self, self.value_net, rows)[:, 0]

    def _through(self, network: nn.Module, rows: NDArray[Any]) -> Floats:
        with torch.no_grad():
            outputs = network(self.features.tensor(rows, self.device)).numpy(force=True)
        if network is self.policy_net and not np.isfinite(outputs).all():
            raise Diverged(BAD_OUTPUTS)
        return outputs

    def _tensor(self, array: Floats) -> Tensor:
        # Always a copy: torch aligns its own memory, and rounding in BLAS can depend on alignment.
        return torch.from_numpy(array).to(self.device, torch.float32, copy=True)
