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
        if used := _used_gpu_generators(torch):
            state["cuda"] = used
    return state


def has_drawn_since(before: GlobalState) -> bool:
    now = global_state()
    (_, words, *place), (_, earlier_words, *earlier_place) = now["numpy"], before["numpy"]
    return (
        now["random"] != before["random"]
        or (words.tobytes(), place) != (earlier_words.tobytes(), earlier_place)
        or ("torch" in before and not np.array_equal(now["torch"], before["torch"]))
        or now.get("cuda") != before.get("cuda")
    )


def set_global_state(state: GlobalState) -> None:
    random.setstate(state["random"])
    np.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(state["torch"]))
        _seed_gpus(torch)
        for gpu, its_state in state.get("cuda", {}).items():
            if gpu < torch.cuda.device_count():  # A checkpoint may come from another machine.
                torch.cuda.init()  # or the seed, which torch has put off, would come after this
                torch.cuda.set_rng_state(torch.tensor(its_state, dtype=torch.uint8), gpu)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        _seed_gpus(torch)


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


def _seed_gpus(torch: Any) -> None:
    """With the CPU's seed. It starts no CUDA: torch puts the call off until a GPU is first used."""
    if torch.backends.cuda.is_built():  # Putting it off costs time.
        torch.cuda.manual_seed_all(torch.initial_seed())


def _used_gpu_generators(torch: Any) -> dict[int, list[int]]:
    """The state of each that is not as `_seed_gpus` leaves it. So a run on the CPU resumes without
    CUDA, even if its worker had used a GPU for another run."""
    return {
        gpu: generator.get_state().tolist()
        for gpu, generator in enumerate(torch.cuda.default_generators)  # none until CUDA starts
        if generator.get_offset() or generator.initial_seed() != torch.initial_seed()
    }
