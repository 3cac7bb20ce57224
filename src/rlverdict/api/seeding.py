"""The seed of an `AgentStats` that is given none."""

import secrets

from rlverdict.common.errors import UserError
from rlverdict.common.randomness import seed_globals

_global_seed: int | None = None


def set_global_seed(seed: int | None) -> None:
    """Seed every later `AgentStats` that has no seed of its own, and the process-wide generators
    of Python, NumPy and torch. With None, each again draws a seed at random."""
    global _global_seed
    if seed is not None and (int(seed) != seed or seed < 0):
        raise UserError(f"a seed is a whole number from 0, not {seed!r}.")
    _global_seed = None if seed is None else int(seed)
    if _global_seed is not None:
        seed_globals(_global_seed)


def default_seed() -> int:
    return secrets.randbits(32) if _global_seed is None else _global_seed
