"""The latest transitions, and n-step batches drawn from them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.arrays import extended

_FIRST_ROOM = 1024


class Columns(NamedTuple):
    """Transition t is in row t % capacity. Each frame is kept singly, however they are stacked."""

    frames: NDArray[Any]
    choices: NDArray[Any]
    rewards: NDArray[np.float32]
    next_frames: NDArray[Any]
    terminated: NDArray[np.bool_]
    stages: NDArray[np.int64]


class ReplaySample(NamedTuple):
    """The target of each row is reward + discount·V(next_row)."""

    rows: NDArray[Any]
    choices: NDArray[Any]
    rewards: NDArray[Any]
    next_rows: NDArray[Any]
    discounts: NDArray[Any]


class Replay:
    """Its memory grows as it fills, and a pickle holds only the filled part."""

    def __init__(self, size: int, frame_stack: int, frame: NDArray[Any], choice: Any) -> None:
        """`frame` and `choice` are examples, for their shapes and types."""
        self.size, self.frame_stack = size, frame_stack
        # The oldest transition that can be drawn still needs the frames before it.
        self.capacity = size + frame_stack - 1
        self.n_added = 0
        examples = map(np.asarray, (frame, choice, np.float32(0), frame, False, np.int64(0)))
        self.columns = Columns(*(np.zeros((0, *one.shape), one.dtype) for one in examples))

    def __len__(self) -> int:
        return min(self.n_added, self.size)

    def __getstate__(self) -> dict[str, Any]:
        filled = Columns._make(column[: self.n_added] for column in self.columns)
        return {**vars(self), "columns": filled}

    def add(self, *transition: Any) -> None:
        """One value for each of `Columns`. A stage of 0 begins an episode."""
        self.reserve(1)
        row = self.n_added % self.capacity
        column: Any
        for column, value in zip(self.columns, transition, strict=True):
            column[row] = value
        self.n_added += 1

    def reserve(self, n_more: int) -> None:
        room, needed = len(self.columns.stages), self.n_added + n_more
        if room < min(needed, self.capacity):
            room = min(max(needed, 2 * room, _FIRST_ROOM), self.capacity)
            self.columns = Columns(*(extended(column, room) for column in self.columns))

    def sample(
        self,
        draws: NDArray[np.float64],
        n_steps: int,
        gamma: float,
        scaled: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
    ) -> ReplaySample:
        """One transition for each draw from [0, 1), oldest at 0, with up to `n_steps` rewards.

        A return stops early at the newest transition and before any new episode, whether or not
        the last one ended. Only termination makes its discount 0.
        """
        columns, capacity = self.columns, self.capacity
        first = self.n_added - len(self) + (draws * len(self)).astype(np.int64)
        last, discounts = first.copy(), np.full(len(first), gamma)
        rewards = scaled(columns.rewards[first % capacity]).astype(np.float64)
        for _ in range(n_steps - 1):
            following = np.minimum(last + 1, self.n_added - 1)
            goes_on = (following > last) & (columns.stages[following % capacity] > 0)
            last += goes_on
            rewards += goes_on * discounts * scaled(columns.rewards[last % capacity])
            discounts[goes_on] *= gamma
        discounts[columns.terminated[last % capacity]] = 0
        rows, next_rows = (
            self._frames(first, self.frame_stack),
            columns.next_frames[last % capacity],
        )
        if self.frame_stack > 1:
            next_rows = np.hstack([self._frames(last, self.frame_stack - 1), next_rows])
        return ReplaySample(rows, columns.choices[first % capacity], rewards, next_rows, discounts)

    def _frames(self, newest: NDArray[np.int64], count: int) -> NDArray[Any]:
        """The `count` frames up to each of `newest`, going no further back than its episode."""
        stages = self.columns.stages[newest % self.capacity, None]
        times = newest[:, None] - np.minimum(np.arange(count)[::-1], stages)
        return self.columns.frames[times % self.capacity].reshape(len(newest), -1)
