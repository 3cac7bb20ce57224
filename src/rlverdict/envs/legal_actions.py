"""Keeping the actions that are scored inside the environment's action space."""

import reprlib
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlverdict.common.errors import UserError


class LegalActions:
    """Clips a continuous action to its bounds, and counts that. Any other stray one is an error."""

    def __init__(self, space: Space) -> None:
        self.space, self.n_clipped = space, 0

    def __call__(self, action: Any) -> Any:
        return self._within(self.space, action)

    def _within(self, space: Any, action: Any) -> Any:
        if isinstance(space, spaces.Discrete) and isinstance(action, int | np.integer):
            is_legal = space.start <= action < space.start + space.n
        elif isinstance(space, spaces.Dict):
            return {key: self._within(part, action[key]) for key, part in space.items()}
        elif isinstance(space, spaces.Tuple):
            return tuple(self._within(*each) for each in zip(space, action, strict=True))
        elif isinstance(space, spaces.Box):
            return self._clipped(space, action)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            is_legal = _is_a_choice(space, np.asarray(action))
        else:
            is_legal = space.contains(action)
        if not is_legal:
            raise _stray(space, action)
        return action

    def _clipped(self, space: spaces.Box, action: Any) -> Any:
        given = np.asarray(action)
        if given.size != space.low.size or given.dtype.kind not in "biuf":
            raise _stray(space, action)
        low, high = space.low.reshape(given.shape), space.high.reshape(given.shape)
        # In the space's own precision, where its bounds were rounded.
        rounded = given.astype(low.dtype) if low.dtype.kind == "f" else given
        if (rounded >= low).all() and (rounded <= high).all():
            return action
        self.n_clipped += 1
        return np.clip(given, low, high)


def _is_a_choice(space: Any, given: np.ndarray) -> bool:
    counts = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    counts = np.broadcast_to(space.n if counts is None else counts, space.shape).ravel()
    if given.size != counts.size or given.dtype.kind not in "biuf":
        return False
    index = given.ravel().astype(float) - np.ravel(getattr(space, "start", 0))
    return bool(((index >= 0) & (index < counts) & (index % 1 == 0)).all())


def _stray(space: Space, action: Any) -> UserError:
    return UserError(f"the policy chose {reprlib.repr(action)}, which is outside {space}.")
