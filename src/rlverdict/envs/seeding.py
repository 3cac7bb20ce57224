"""Making an environment's randomness follow the run's seed, even if it was not written to."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import bit_generator

from rlverdict.common.randomness import borrowed_globals, seed_globals
from rlverdict.envs.layers import AddedWrapper, layers

Generator = np.random.Generator | np.random.RandomState | random.Random

_DEEPEST, _LONGEST = 3, 32


@contextmanager
def seeded_construction(seed: int) -> Iterator[list[int]]:
    """What a constructor draws in the block depends on `seed` alone, be it from the global
    generators or from a NumPy one that it gives no seed. Yields the seeds handed to the latter."""
    source, handed = random.Random(seed), list[int]()

    def entropy(bits: int) -> int:
        handed.append(source.getrandbits(bits))
        return handed[-1]

    # NumPy offers no other way to say where an unseeded generator gets its seed.
    original, bit_generator.randbits = bit_generator.randbits, entropy  # type: ignore[attr-defined]
    try:
        with borrowed_globals(seed):
            yield handed
    finally:
        bit_generator.randbits = original  # type: ignore[attr-defined]


def generators_in(env: gym.Env) -> dict[str, Generator]:
    """The random generators that its layers hold, with their classes and modules, by place."""
    found: dict[str, Generator] = {}
    seen = {id(each) for each in layers(env)}

    def search(place: str, members: dict[Any, Any], depth: int) -> None:
        for name, value in list(members.items()):
            if id(value) in seen or isinstance(value, random.SystemRandom):
                continue
            if isinstance(value, Generator):
                seen.add(id(value))
                found[f"{place}.{name}"] = value
            elif depth < _DEEPEST and type(value) in (dict, list) and len(value) <= _LONGEST:
                search(
                    f"{place}.{name}",
                    value if type(value) is dict else dict(enumerate(value)),
                    depth + 1,
                )
            elif depth < _DEEPEST and hasattr(value, "__dict__") and not callable(value):
                seen.add(id(value))
                if not isinstance(value, type(sys)):
                    search(f"{place}.{name}", vars(value), depth + 1)

    for layer in reversed(layers(env)):
        if not isinstance(layer, AddedWrapper):
            cls = type(layer)
            search(cls.__name__, vars(layer), 1)
            search(cls.__name__, dict(vars(cls)), _DEEPEST)
            search(
                cls.__module__, getattr(sys.modules.get(cls.__module__), "__dict__", {}), _DEEPEST
            )
    return found


def state_of(generator: Generator) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state()
    return generator.bit_generator.state


def set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


class Reseeded(AddedWrapper):
    """For an environment that ignores its seed, or that fixes the global generators.

    A seeded reset first seeds the generators that the environment holds. After each of the methods
    in `fixing`, the global ones get a new seed from the run's stream.
    """

    def __init__(self, env: gym.Env, fixing: frozenset[str]) -> None:
        super().__init__(env)
        self._fixing, self._stream = fixing, np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._stream = np.random.default_rng([seed, 1])
            self.unwrapped.np_random = np.random.default_rng(seed)
            # A space makes its generator only when it is first sampled.
            members = [item for layer in layers(self) for item in vars(layer).items()]
            for name, space in [("", self.unwrapped.observation_space), *members]:
                if isinstance(space, gym.Space) and "action_space" not in name:
                    space.seed(self._next_seed())
            for generator in generators_in(self).values():
                self._seed(generator)
        answer = self.env.reset(seed=seed, options=options)
        if "reset" in self._fixing:
            seed_globals(self._next_seed())
        return answer

    def step(self, action: Any) -> Any:
        answer = self.env.step(action)
        if "step" in self._fixing:
            seed_globals(self._next_seed())
        return answer

    def _seed(self, generator: Generator) -> None:
        if isinstance(generator, np.random.Generator):
            set_state(generator, type(generator.bit_generator)(self._next_seed()).state)
        else:
            generator.seed(self._next_seed())

    def _next_seed(self) -> int:
        return int(self._stream.integers(2**32))
