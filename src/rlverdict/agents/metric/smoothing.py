"""Smoothing kernels: even functions of a scaled distance z, with K(0) = 1."""

import math
import re
from typing import NamedTuple

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.jit.compiled import compiled

_POLYNOMIAL, _COSINE, _EXPONENTIAL = range(3)


class Kernel(NamedTuple):
    """(1 − |z|^inner)^outer or cos(πz/2), both 0 beyond |z| = 1, or exp(−|z|^inner / 2)."""

    family: int
    inner: int = 1
    outer: int = 1


KERNELS = {
    "uniform": Kernel(_POLYNOMIAL, 1, 0),
    "triangular": Kernel(_POLYNOMIAL, 1, 1),
    "epanechnikov": Kernel(_POLYNOMIAL, 2, 1),
    "quartic": Kernel(_POLYNOMIAL, 2, 2),
    "triweight": Kernel(_POLYNOMIAL, 2, 3),
    "tricube": Kernel(_POLYNOMIAL, 3, 3),
    "cosine": Kernel(_COSINE),
    "gaussian": Kernel(_EXPONENTIAL, 2),
}


def kernel_named(name: str) -> Kernel:
    """One of `KERNELS`, or `exp-n` for a whole n of at least 1."""
    if name in KERNELS:
        return KERNELS[name]
    if match := re.fullmatch(r"exp-([1-9][0-9]{0,8})", name):
        return Kernel(_EXPONENTIAL, int(match[1]))
    raise UserError(f"there is no kernel '{name}'. {did_you_mean(name, [*KERNELS, 'exp-4'])}")


@compiled
def kernel_weight(kernel: Kernel, z: float) -> float:
    z = abs(z)
    if kernel.family == _EXPONENTIAL:
        return math.exp(-(z**kernel.inner) / 2)
    if z > 1:
        return 0.0
    if kernel.family == _COSINE:
        return math.cos(math.pi * z / 2)
    return (1 - z**kernel.inner) ** kernel.outer
