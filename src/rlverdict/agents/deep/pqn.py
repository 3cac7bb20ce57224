"""Parallelised Q-networks."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rlverdict.agents.action_parts import masked
from rlverdict.agents.base import Trial
from rlverdict.agents.deep.epsilon_greedy import EpsilonGreedy, EpsilonSettings
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.deep.rollout import Floats
from rlverdict.agents.deep.rollout_agent import RolloutAgent
from rlverdict.agents.deep.settings import DeepSettings, Schedule
from rlverdict.agents.training_env import TrainingEnv, Transition, finite
from rlverdict.common.wording import listed


class PQNSettings(EpsilonSettings, DeepSettings):
    """The defaults are CleanRL's, for classic control."""

    other_spellings: ClassVar[Mapping[str, str]] = {"n_epochs": "k_epochs"}

    learning_rate: float = Field(2.5e-4, gt=0)
    learning_rate_schedule: Schedule = "linear"
    exploration_fraction: float = Field(0.5, ge=0)
    n_envs: int = Field(4, ge=1)
    """Copies of the environment that step in turn."""
    n_steps: int = Field(128, ge=1)
    """Steps of each copy between two updates."""
    batch_size: int = Field(128, ge=1)
    """Transitions in a minibatch. The last one of an epoch may be smaller."""
    k_epochs: int = Field(4, ge=1)
    """Passes over each rollout."""
    q_lambda: float = Field(0.65, ge=0, le=1)
    """0 gives one-step targets, and 1 gives the discounted return."""
    max_grad_norm: float | None = Field(10.0, gt=0)
    """Limit on the gradient's norm; null for none."""
    ortho_init: bool = True
    """Start the default network from orthogonal weights, rather than from torch's own."""
    q_net_fn: Callable[..., Any] | str | None = None
    """Makes the network from (n_inputs, n_outputs, **q_net_kwargs)."""
    q_net_kwargs: dict[str, Any] = Field({})
    """For the default network, `hidden_sizes`, `activation` and `layer_norm`."""


class ReturnBatch(NamedTuple):
    features: Tensor
    choices: Tensor
    returns: Tensor
    """The λ-returns, as they were before the update began."""


def lambda_returns(
    rewards: Floats, next_values: Floats, goes_on: NDArray[np.bool_], gamma: float, q_lambda: float
) -> Floats:
    """G_t = r_t + γ·(λ·G_{t+1} + (1 − λ)·v_{t+1}) while the episode `goes_on`, and otherwise
    r_t + γ·v_{t+1} (Peng and Williams 1996). Every array is [step, ...]."""
    returns = rewards + gamma * next_values
    for t in reversed(range(len(returns) - 1)):
        returns[t] += gamma * q_lambda * goes_on[t] * (returns[t + 1] - next_values[t])
    return returns


class PQNAgent(EpsilonGreedy, RolloutAgent):
    """PQN (Gallici et al. 2024): Q(λ) on ε-greedy rollouts of several copies, with LayerNorm in
    place of replay and a target network. It steps by RAdam.

    The authors' code and CleanRL's take a truncation for the end. Here it bootstraps from the
    true next observation.
    """

    Settings = PQNSettings
    _Batch = ReturnBatch

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        parameters, max_grad_norm = self.q_net.parameters(), self.settings.max_grad_norm
        self.optimizer = Optimizer(parameters, "radam", max_grad_norm, epsilon=1e-8)
        self.learning_rate = self.settings.learning_rate
        self._next_masks = np.ones((self.rollout.size, self.n_actions), bool)

    def loss(self, batch: ReturnBatch) -> Tensor:
        """The mean squared error of Q(s, a) against the λ-return, on one minibatch."""
        values = self.q_net(batch.features).gather(1, batch.choices.unsqueeze(1)).squeeze(1)
        return nn.functional.mse_loss(values, batch.returns)

    def update(self, batch: ReturnBatch) -> dict[str, float]:
        """Learn from one rollout, and return the scalars to log."""
        steps = [
            self._backend.gradient_step(self, self._gradient_step, ReturnBatch(*minibatch))
            for minibatch in self._shuffled(batch)
        ]
        return {"q_loss": fmean(step["q_loss"] for step in steps)}

    def policy(self, observation: Any, h: int = 0, action_mask: Any = None) -> Any:
        """The allowed action of the highest value."""
        values = self._values(self._policy_row(observation, h))[0]
        mask = self._usable(action_mask)
        return self.to_action((values if mask is None else masked(values, mask)).argmax())

    def cautions(self) -> list[str]:
        if not (uncalled := self._uncalled()):
            return super().cautions()
        return [
            f"{type(self).__name__} defines {listed(uncalled)}, which PQN never calls: it collects "
            "whole rollouts. Override loss(batch) to change what is learnt.",
            *super().cautions(),
        ]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.99]),
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "q_lambda": trial.suggest_categorical("q_lambda", [0.0, 0.3, 0.65, 0.95]),
            "k_epochs": trial.suggest_categorical("k_epochs", [1, 2, 4, 8]),
            "exploration_fraction": trial.suggest_float("exploration_fraction", 0.01, 0.5),
        }

    def _play(self, env: TrainingEnv, choice: Floats) -> Transition:
        transition = env.play(self.to_action(choice[0]))
        next_mask = self._usable(env.action_mask)
        self._next_masks[self.rollout.played] = True if next_mask is None else next_mask
        return transition

    def _plan(self, turn: int) -> None:
        if self.rollout.played == 0:  # Taken after the last rollout, a falling rate would be 0.
            rate, schedule = self.settings.learning_rate, self.settings.learning_rate_schedule
            self.learning_rate = self.scheduled(rate, schedule)
        rows = self.features([env.observe() for env in self.envs[turn:]], learn=True)
        scores, rng = self._values(rows), self.training_rng
        # The best of random scores is a uniform choice among the allowed actions.
        explores = rng.random((len(rows), 1)) < self.exploration_rate
        scores = np.where(explores, rng.random(scores.shape), scores)
        masks = self._masks(turn)
        self.rollout.plan(rows, (scores if masks is None else masked(scores, masks)).argmax(axis=1))

    def _gradient_step(self, batch: ReturnBatch) -> dict[str, float]:
        loss = self.loss(batch)
        self.optimizer.step(loss, self.learning_rate)
        return {"q_loss": loss.item()}

    def _train(self) -> dict[str, float]:
        settings, rollout, self._best_by_state = self.settings, self.rollout, None
        next_values = self._values(self.features(rollout.next_observations))
        best = masked(next_values, self._next_masks).max(axis=1) * ~rollout.terminated
        best, goes_on = best.reshape(rollout.shape), rollout.goes_on().reshape(rollout.shape)
        returns = lambda_returns(self._rewards(), best, goes_on, settings.gamma, settings.q_lambda)
        batch = ReturnBatch(
            self.features.tensor(rollout.features, self.device),
            self._tensor(rollout.choices[:, 0]).long(),
            self._tensor(returns.ravel()),
        )
        with self._training_mode():
            scalars = self.update(batch) or {}
        self.optimizer.require_finite_weights()
        return scalars

    def _values(self, rows: NDArray[Any]) -> Floats:
        values = self._backend.outputs(self, self.q_net, rows)
        return finite(values, "the Q-network gave a NaN or an infinite number")

    def _build_networks(self) -> None:
        self._count_actions()
        usual: dict[str, Any] = {"activation": "relu", "layer_norm": True}
        if not self.features.is_one_image:
            usual["hidden_sizes"] = (120, 84)
        gain = math.sqrt(2) if self.settings.ortho_init else None
        self.q_net = self._network("q_net", self.n_actions, gain, usual=usual)
