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
    next_masks: NDArray[np.bool_] = np.ones((0, 0), bool)
    """The actions allowed next. It has no width until a transition comes with a mask."""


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

    def add(self, *transition: Any, next_mask: NDArray[np.bool_] | None = None) -> None:
        """One value for each of the other `Columns`. A stage of 0 begins an episode."""
        self.reserve(1)
        row = self.n_added % self.capacity
        column: Any
        for column, value in zip(self.columns[:-1], transition, strict=True):
            column[row] = value
        if next_mask is not None and not self.columns.next_masks.size:
            shape = (len(self.columns.stages), len(next_mask))
            self.columns = self.columns._replace(next_masks=np.ones(shape, bool))
        if self.columns.next_masks.size:
            self.columns.next_masks[row] = True if next_mask is None else next_mask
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
        first = last = self._drawn(draws)
        start = end = first % capacity
        rewards, discounts = scaled(columns.rewards[start]).astype(np.float64), gamma
        for _ in range(n_steps - 1):
            goes_on = self._goes_on(last)
            last = last + goes_on
            end = last % capacity
            rewards += goes_on * discounts * scaled(columns.rewards[end])
            discounts = np.where(goes_on, discounts * gamma, discounts)  # type: ignore[assignment]
        # `take` is several times quicker than indexing, for rows.
        next_rows = columns.next_frames.take(end, axis=0)
        if self.frame_stack > 1:
            rows = self._frames(first, self.frame_stack)
            next_rows = np.hstack([self._frames(last, self.frame_stack - 1), next_rows])
        else:
            rows = columns.frames.take(start, axis=0)
        choices, kept = columns.choices.take(start, axis=0), ~columns.terminated[end]
        return ReplaySample(rows, choices, rewards, next_rows, discounts * kept)

    def next_masks(self, draws: NDArray[np.float64], n_steps: int) -> NDArray[np.bool_] | None:
        """Those that go with the `next_rows` of `sample`, if there are any."""
        if not self.columns.next_masks.size:
            return None
        last = self._drawn(draws)
        for _ in range(n_steps - 1):
            last += self._goes_on(last)
        return self.columns.next_masks[last % self.capacity]

    def _drawn(self, draws: NDArray[np.float64]) -> NDArray[np.int64]:
        return self.n_added - len(self) + (draws * len(self)).astype(np.int64)

    def _goes_on(self, last: NDArray[np.int64]) -> NDArray[np.bool_]:
        following = np.minimum(last + 1, self.n_added - 1)
        return (following > last) & (self.columns.stages[following % self.capacity] > 0)

    def _frames(self, newest: NDArray[np.int64], count: int) -> NDArray[Any]:
        """The `count` frames up to each of `newest`, going no further back than its episode."""
        stages = self.columns.stages[newest % self.capacity, None]
        times = newest[:, None] - np.minimum(np.arange(count)[::-1], stages)
        return self.columns.frames[times % self.capacity].reshape(len(newest), -1)
