"""What happened during one agent's training. Plain data, so it is saved with the agent."""

from array import array
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlverdict.agents.budget import Budget, Limit


class Diverged(ArithmeticError):
    """Training met a NaN or an infinite number."""


class StepRecord(NamedTuple):
    """One step of an episode, as collectors see it. Steps count from 0."""

    step: int
    action: Any
    reward: float
    terminal: bool


class History:
    """Totals, one entry for each finished episode, and the scalars that the agent logged."""

    def __init__(self) -> None:
        self.steps = 0
        self.end_steps = array("q")
        self.returns = array("d")
        self.lengths = array("q")
        self.scalars: dict[str, tuple[array[int], array[float]]] = {}
        # The steps of finished episodes that no collector has taken yet; None if none wants them.
        self.step_records: list[list[StepRecord]] | None = None

    @property
    def episodes(self) -> int:
        return len(self.returns)

    def reached(self, limit: Limit) -> bool:
        return self.steps >= limit.steps or len(self.returns) >= limit.episodes

    def spent(self, budget: Budget) -> int:
        return self.steps if budget.steps else self.episodes

    def add_episode(self, episode_return: float, length: int) -> None:
        """Record an episode that ends now."""
        self.end_steps.append(self.steps)
        self.returns.append(episode_return)
        self.lengths.append(length)

    def add_episodes(self, end_steps: ArrayLike, returns: ArrayLike, lengths: ArrayLike) -> None:
        """Record many episodes at once, for compiled loops, which also advance `steps`."""
        self.end_steps.frombytes(np.asarray(end_steps, np.int64).tobytes())
        self.returns.frombytes(np.asarray(returns, np.float64).tobytes())
        self.lengths.frombytes(np.asarray(lengths, np.int64).tobytes())

    def add_scalars(self, name: str, steps: ArrayLike, values: ArrayLike) -> None:
        known_steps, known_values = self.scalars.setdefault(name, (array("q"), array("d")))
        known_steps.frombytes(np.asarray(steps, np.int64).tobytes())
        known_values.frombytes(np.asarray(values, np.float64).tobytes())

    def episode_rewards(self) -> NDArray[np.float64]:
        return np.array(self.returns, np.float64)
