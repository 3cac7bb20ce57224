"""Checkpoints: all that a run needs to go on as if it had never stopped.

A file is one line of JSON, so that it can be chosen without unpickling, and then a pickle.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlverdict.agents.base import Agent
from rlverdict.collectors.callback_runner import CallbackRunner
from rlverdict.common.files import checksum, write_whole
from rlverdict.experiment.facts import Record
from rlverdict.experiment.running.randomness import GlobalState
from rlverdict.experiment.runs import Recipe
from rlverdict.experiment.store import pickling
from rlverdict.experiment.store.records import Trace, sealed, unsealed


class Header(Record):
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


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header

    @property
    def run_folder(self) -> Path:
        return self.path.parents[1]

    def load(self, recipe: Recipe) -> TrainingState | None:
        """None if the file is damaged. Environments that it lacks start a new episode."""
        payload = self.path.read_bytes().partition(b"\n")[2]
        if checksum(payload) != self.header.payload_checksum:
            return None
        fresh_envs: dict[int, list[gym.Env]] = {}

        def put_back(name: Any) -> Any:
            if name == "factory":
                return recipe.env.make
            copy, depth = name
            if copy not in fresh_envs:
                fresh_envs[copy] = list(pickling.layers(recipe.env.make()))
            return fresh_envs[copy][depth]

        state: TrainingState = pickling.load(payload, put_back)
        agent = state.agent
        was_mid_episode = agent.envs[0].h > 0
        for copy, (env, *_) in sorted(fresh_envs.items()):
            agent.envs[copy].replace(env, agent.next_env_seed())
        if fresh_envs and was_mid_episode:
            agent.end_episode()
        return state


def save_checkpoint(
    run_folder: Path, state: TrainingState, trace: Trace, collected: dict[str, int], keep: int
) -> None:
    payload, holds_environment = _pickled(state)
    header = Header(
        trace=trace,
        holds_environment=holds_environment,
        collected=collected,
        payload_checksum=checksum(payload),
    )
    path = run_folder / "checkpoints" / f"{trace.steps:012d}.ckpt"
    write_whole(path, sealed(header) + b"\n" + payload)
    earlier = sorted(other for other in path.parent.glob("*.ckpt") if other <= path)
    for old in earlier[:-keep]:
        old.unlink()


def checkpoints_in(run_folder: Path) -> list[Checkpoint]:
    found = []
    for path in run_folder.glob("checkpoints/*.ckpt"):
        with path.open("rb") as file:
            if header := unsealed(Header, file.readline(), path):
                found.append(Checkpoint(path, header))
    return found


def _pickled(state: TrainingState) -> tuple[bytes, bool]:
    agent = state.agent
    factory: list[tuple[Hashable, Any]] = [("factory", agent.env_factory)]
    envs: list[tuple[Hashable, Any]] = [
        ((copy, depth), layer)
        for copy, training_env in enumerate(agent.envs)
        for depth, layer in enumerate(pickling.layers(training_env.env))
    ]
    # Box2D, MuJoCo and Atari pickle without complaint, but keep only their arguments.
    if not any(isinstance(layer, gym.utils.EzPickle) for _, layer in envs):
        try:
            return pickling.dump(state, factory), True
        except Exception:  # if the agent is the cause, the next attempt raises it again
            pass
    return pickling.dump(state, factory + envs), False
