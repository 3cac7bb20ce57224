"""Hand-written LLVM instructions for `compiled` functions to call."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.extending import intrinsic


def instructions(definition: Callable[..., Any], *variant: int) -> Callable[..., Any]:
    """A Numba intrinsic. The disk cache knows one only by its name, so the name is given a digest
    of the file that defines it, and the `variant` that it closes over."""
    source = Path(definition.__code__.co_filename).read_bytes()
    digest = hashlib.sha256(source + repr(variant).encode()).hexdigest()[:12]
    definition.__name__ += f"_{digest}"
    return intrinsic(definition)
