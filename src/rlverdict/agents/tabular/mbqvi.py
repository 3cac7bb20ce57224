"""Model-based Q-value iteration (Kearns and Singh 1999)."""

from collections import Counter
from typing import Any

import numpy as np
from pydantic import Field

from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.agents.tabular.planner import Outcomes, Planner, PlannerSettings
from rlverdict.agents.training_env import checked_reward
from rlverdict.envs.model import sampler


class MBQVISettings(PlannerSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per step; 1 needs a horizon."""
    n_samples: int = Field(10, ge=1)
    """Transitions drawn from each state-action pair."""


class MBQVIAgent(Planner):
    """Value iteration on a model estimated with the environment's `sample(state, action)`."""

    Settings = MBQVISettings

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        if sampler(self.env.env) is None:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs an environment with a method sample(state, action), "
                "and no wrapper that changes what it returns."
            )

    def fit_statistics(self) -> dict[str, Any]:
        n_samples = self.settings.n_samples
        total = self._n_states * self._n_actions * n_samples
        return {**super().fit_statistics(), "n_samples": n_samples, "total_samples": total}

    def _outcomes(self) -> Outcomes:
        self.env.reset()  # seeds the generator that `sample` draws from
        sample, n_samples = sampler(self.env.env), self.settings.n_samples
        assert sample is not None
        entries = []
        for pair in range(self._n_states * self._n_actions):
            state, action = divmod(pair, self._n_actions)
            counts: Counter[tuple[int, bool]] = Counter()
            mean_reward = 0.0
            for n in range(1, n_samples + 1):
                following, reward, terminated, *_ = sample(
                    self._first_state + state, self._first_action + action
                )
                counts[self._state(following), bool(terminated)] += 1
                mean_reward += (checked_reward(reward) - mean_reward) / n
            entries += [
                (pair, following, count / n_samples, mean_reward, terminated)
                for (following, terminated), count in counts.items()
            ]
        return Outcomes(*map(np.array, zip(*entries, strict=True)))
