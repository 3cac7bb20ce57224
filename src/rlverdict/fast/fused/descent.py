"""One gradient step on flat parameters: global norm clipping, then Adam or RMSprop as in torch."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.fast.fused.matrices import dot
from rlverdict.jit.kernel import Floats, kernel

_ZERO = np.float32(0)
# Smaller numbers would soon be denormal, and slow. Beside epsilon they count for nothing.
_LEAST, _LEAST_SQUARE = np.float32(1e-16), np.float32(1e-35)


class Descent(NamedTuple):
    """An optimiser's settings and memory, laid out as `FlatParameters.values` is."""

    mean: Floats
    mean_square: Floats
    n_steps: NDArray[np.int64]
    is_adam: bool
    max_grad_norm: float
    epsilon: float


def new_descent(
    size: int, rule: Literal["adam", "rmsprop"], max_grad_norm: float | None, epsilon: float
) -> Descent:
    """For `size` parameters. Adam's decays are 0.9 and 0.999, and RMSprop's is 0.99."""
    mean, mean_square = np.zeros(size, np.float32), np.zeros(size, np.float32)
    limit = math.inf if max_grad_norm is None else float(max_grad_norm)
    return Descent(mean, mean_square, np.zeros(1, np.int64), rule == "adam", limit, float(epsilon))


@kernel
def descend(descent: Descent, values: Floats, gradient: Floats, learning_rate: float) -> float:
    """Move `values`, and return the gradient's norm before clipping.

    If that is not finite, nothing moves, and the caller should raise `Diverged`.
    """
    norm = math.sqrt(np.float64(dot(gradient, gradient)))
    if not math.isfinite(norm):
        return norm
    limit = descent.max_grad_norm
    scale = np.float32(limit / (norm + 1e-6) if norm > limit else 1.0)
    descent.n_steps[0] += 1
    # RMSprop is Adam with no momentum and no correction of bias.
    decay, square_decay, root_correction = 0.0, 0.99, 1.0
    if descent.is_adam:
        decay, square_decay, n_steps = 0.9, 0.999, float(descent.n_steps[0])
        root_correction = math.sqrt(1 - square_decay**n_steps)
        learning_rate *= root_correction / (1 - decay**n_steps)
    rate, epsilon = np.float32(learning_rate), np.float32(descent.epsilon * root_correction)
    old, new = np.float32(decay), np.float32(1 - decay)
    old_square, new_square = np.float32(square_decay), np.float32(1 - square_decay)
    means, mean_squares = descent.mean, descent.mean_square
    for i in range(len(values)):
        slope = _flushed(scale * gradient[i], _LEAST)
        mean = _flushed(old * means[i] + new * slope, _LEAST)
        square = _flushed(old_square * mean_squares[i] + new_square * slope * slope, _LEAST_SQUARE)
        means[i], mean_squares[i] = mean, square
        values[i] -= rate * mean / (np.sqrt(square) + epsilon)
    return norm


@kernel
def all_finite(values: Floats) -> bool:
    faults = 0
    for i in range(len(values)):
        faults += values[i] - values[i] != _ZERO
    return faults == 0


@kernel
def _flushed(value: np.float32, least: np.float32) -> np.float32:
    return _ZERO if abs(value) < least else value
