"""Stored policies: arrays wherever the agent offers them, Stable-Baselines3's own archive for
its algorithms, else a pickle."""

import io
from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent, Arrays
from rlverdict.agents.budget import Budget
from rlverdict.agents.history import Diverged, History
from rlverdict.agents.wrapped_policy import WrappedPolicy
from rlverdict.common.errors import UserError
from rlverdict.engine.building import build_agent, describes_policy
from rlverdict.envs.layers import AddedWrapper, layers
from rlverdict.envs.wrapper_state import PolicyWrappers, State, learnt_by
from rlverdict.store import pickling
from rlverdict.store.records import StoredPolicy
from rlverdict.store.runs import AgentConfig
from rlverdict.store.trimming import unused_attributes

PICKLED_SUFFIXES = (".pkl", ".zip")
"""Files that run code when they are read."""


class FrozenPolicy(NamedTuple):
    suffix: str
    data: bytes
    is_trimmed: bool = False
    wrappers: "FrozenPolicy | None" = None
    """What wrappers had learnt from the observations."""

    @classmethod
    def read(cls, folder: Path, stored: StoredPolicy) -> "FrozenPolicy":
        own, *others = (cls(Path(f).suffix, (folder / f).read_bytes()) for f in stored.files)
        return own._replace(wrappers=others[0]) if others else own


def freeze(agent: Agent) -> FrozenPolicy:
    policy, env = _without_wrappers(agent), agent.envs[0].env
    learnt = learnt_by(env)
    return policy._replace(wrappers=_frozen_states(learnt, env)) if learnt else policy


def load_policy(
    policy: FrozenPolicy,
    recipe: AgentConfig,
    seed: int,
    budget: Budget | None,
    env: gym.Env,
    env_seed: int = 0,
) -> Agent:
    """An agent that follows the stored policy. It borrows `env`, a training environment."""
    if policy.suffix == ".pkl":
        parts = dict(_named_layers(env))
        parts.update(history=History(), factory=partial(recipe.env.make, env_seed))
        agent: Agent = pickling.load(io.BytesIO(policy.data), parts.__getitem__)
    elif hasattr(agent := build_agent(recipe, seed, budget, env, env_seed), "import_archive"):
        agent.import_archive(policy.data)
    else:
        agent.import_policy(_arrays(policy.data))
    if policy.wrappers:
        add_wrappers(agent, env, policy.wrappers)
    return agent


def add_wrappers(agent: Agent, env: gym.Env, frozen: FrozenPolicy) -> None:
    """Make `agent.policy` take the task's own observations. `env` is a training environment."""
    learnt: dict[int, State] = defaultdict(dict)
    if frozen.suffix == ".pkl":
        learnt = pickling.load(io.BytesIO(frozen.data), dict(_named_layers(env)).__getitem__)
    for name, array in _arrays(frozen.data).items() if frozen.suffix == ".npz" else ():
        index, _, attribute = name.partition(".")
        learnt[int(index)][attribute] = array
    agent.policy = WrappedPolicy(agent.policy, PolicyWrappers(env, learnt))  # type: ignore[method-assign]


def _frozen_states(learnt: dict[int, State], env: gym.Env) -> FrozenPolicy:
    values = {f"{k}.{name}": value for k, state in learnt.items() for name, value in state.items()}
    if all(type(each) is np.ndarray and each.dtype != object for each in values.values()):
        return _as_arrays(values)
    buffer = io.BytesIO()
    pickling.dump(learnt, buffer, _named_layers(env))
    return FrozenPolicy(".pkl", buffer.getvalue())


def _named_layers(env: gym.Env) -> list[tuple[Hashable, Any]]:
    """By depth among the user's layers, which the ones that we add must not shift."""
    own = [each for each in layers(env) if not isinstance(each, AddedWrapper)]
    added = [(f"added {k}", each) for k, each in enumerate(layers(env)) if each not in own]
    return [*enumerate(own), *added]


def _without_wrappers(agent: Agent) -> FrozenPolicy:
    if hasattr(agent, "export_archive"):
        return FrozenPolicy(".zip", agent.export_archive())
    arrays = agent.export_policy() if describes_policy(type(agent), "export_policy") else None
    return _pickled(agent) if arrays is None else _as_arrays(arrays)


def _as_arrays(arrays: Arrays) -> FrozenPolicy:
    for name, array in arrays.items():
        if np.asarray(array).dtype.kind == "f" and np.isnan(array).any():
            raise Diverged(f"the policy's array '{name}' holds NaN")
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return FrozenPolicy(".npz", buffer.getvalue())


def _arrays(data: bytes) -> Arrays:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)


def _pickled(agent: Agent) -> FrozenPolicy:
    left_out: list[tuple[Hashable, Any]] = [("history", agent.history)]
    left_out.append(("factory", agent.env_factory))
    for training_env in agent.envs:
        left_out += _named_layers(training_env.env)
    dropped, buffer = unused_attributes(agent, left_out), io.BytesIO()
    try:
        pickling.dump(agent, buffer, left_out, dropped)
    except Exception as error:
        raise UserError(
            f"{type(agent).__name__} cannot be stored ({error}). "
            "Give it export_policy and import_policy, or keep only picklable attributes."
        ) from error
    return FrozenPolicy(".pkl", buffer.getvalue(), bool(dropped))
