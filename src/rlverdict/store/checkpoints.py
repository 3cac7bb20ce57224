"""Checkpoints: all that a run needs to go on as if it had never stopped.

A file is one line of JSON, so that it can be chosen without unpickling, and then a pickle.
"""

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import gymnasium as gym

from rlverdict.agents.autograd import graph_caution
from rlverdict.agents.base import Agent
from rlverdict.collectors.callback_runner import CallbackRunner
from rlverdict.common.files import checksum, checksum_of_rest, writing_whole
from rlverdict.common.randomness import GlobalState, borrowed_globals
from rlverdict.envs.copying import forgets_when_pickled
from rlverdict.envs.layers import layers
from rlverdict.envs.making import EnvFactory
from rlverdict.results.metadata import FORMAT_VERSION, Record
from rlverdict.store import pickling
from rlverdict.store.records import Trace, sealed, unsealed


class Header(Record):
    format_version: int = FORMAT_VERSION
    trace: Trace
    holds_environment: bool
    collected: dict[str, int]
    """The size of each file that the collectors had written."""
    payload_checksum: str


@dataclass
class TrainingState:
    agent: Agent
    callbacks: CallbackRunner
    global_generators: GlobalState

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"global_generators": pickling.Plain(self.global_generators)}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header

    @property
    def run_folder(self) -> Path:
        return self.path.parents[1]

    def has_its_logs(self) -> bool:
        """Whether the collectors' files still hold all that was written before it."""
        sizes = {self.run_folder / name: size for name, size in self.header.collected.items()}
        return all(path.is_file() and path.stat().st_size >= size for path, size in sizes.items())

    def load(self, make_env: EnvFactory, seed: int) -> TrainingState | None:
        """None if it cannot be loaded. Environments that it lacks start a new episode."""
        with self._payload() as file:
            if checksum_of_rest(file) != self.header.payload_checksum:
                return None
        fresh_envs: dict[int, list[gym.Env]] = {}

        def put_back(name: Any) -> Any:
            if name == "factory":
                return make_env
            copy, depth = name
            if copy not in fresh_envs:
                fresh_envs[copy] = layers(make_env())
            return fresh_envs[copy][depth]

        try:
            with borrowed_globals(seed), self._payload() as file:
                state: TrainingState = pickling.load(file, put_back)
        except Exception as error:  # or every rerun would fail on this file
            for env, *_ in fresh_envs.values():
                env.close()
            warnings.warn(f"A checkpoint could not be loaded: {error}.", stacklevel=1)
            return None
        agent = state.agent
        was_mid_episode = agent.envs[0].h > 0
        for copy, (env, *_) in sorted(fresh_envs.items()):
            agent.envs[copy].replace(env, agent.next_env_seed())
        if fresh_envs and was_mid_episode:
            with borrowed_globals(seed):
                agent.end_episode()
        return state

    def _payload(self) -> BinaryIO:
        file = self.path.open("rb")
        file.readline()
        return file


def save_checkpoint(
    run_folder: Path, state: TrainingState, trace: Trace, collected: dict[str, int], keep: int
) -> None:
    if graph_caution(state.agent):
        trace = trace.model_copy(update={"exact": False})
    path = run_folder / "checkpoints" / f"{trace.steps:012d}.ckpt"
    earlier = sorted(other for other in path.parent.glob("*.ckpt") if other < path)
    # Room is made first, but never by removing the only one that there is.
    for old in earlier[: -max(keep - 1, 1)]:
        old.unlink()

    def write(left_out: pickling.LeftOut, holds_environment: bool) -> None:
        def header(payload_checksum: str) -> bytes:
            record = Header(
                trace=trace,
                holds_environment=holds_environment,
                collected=collected,
                payload_checksum=payload_checksum,
            )
            return sealed(record) + b"\n"

        with writing_whole(path) as file:
            start = file.write(header(checksum(b"")))  # as long as the true one
            pickling.dump(state, file, left_out)
            file.seek(start)
            line = header(checksum_of_rest(file))
            file.seek(0)
            file.write(line)

    _with_environments_if_possible(state.agent, write)
    for old in earlier[-1:] if keep == 1 else ():
        old.unlink()


def checkpoints_in(run_folder: Path) -> list[Checkpoint]:
    found = []
    for path in run_folder.glob("checkpoints/*.ckpt"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if header := unsealed(Header, file.readline(), path):
                found.append(Checkpoint(path, header))
    return found


def steps_saved(folder: Path) -> int | None:
    return max((saved.header.trace.steps for saved in checkpoints_in(folder)), default=None)


def _with_environments_if_possible(
    agent: Agent, write: Callable[[pickling.LeftOut, bool], None]
) -> None:
    factory: list[tuple[Hashable, Any]] = [("factory", agent.env_factory)]
    envs: list[tuple[Hashable, Any]] = [
        ((copy, depth), layer)
        for copy, training_env in enumerate(agent.envs)
        for depth, layer in enumerate(layers(training_env.env))
    ]
    if not any(map(forgets_when_pickled, agent.envs)):
        with suppress(Exception):  # if the agent is the cause, the next attempt raises it again
            return write(factory, True)
    return write(factory + envs, False)
