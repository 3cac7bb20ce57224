"""The process-wide random generators, which users' agents draw from as often as from their own."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GlobalState = dict[str, Any]


def global_state() -> GlobalState:
    state: GlobalState = {"random": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy()
    return state


def has_drawn_since(before: GlobalState) -> bool:
    now = global_state()
    (_, words, *place), (_, earlier_words, *earlier_place) = now["numpy"], before["numpy"]
    return (
        now["random"] != before["random"]
        or (words.tobytes(), place) != (earlier_words.tobytes(), earlier_place)
        or ("torch" in before and not np.array_equal(now["torch"], before["torch"]))
    )


def set_global_state(state: GlobalState) -> None:
    random.setstate(state["random"])
    np.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(state["torch"]))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def borrowed_globals(seed: int | None = None) -> Iterator[None]:
    """Whatever the block draws, the generators are put back afterwards."""
    before = global_state()
    try:
        if seed is not None:
            seed_globals(seed)
        yield
    finally:
        set_global_state(before)
