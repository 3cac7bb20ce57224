"""Stored policies: arrays wherever the agent offers them, Stable-Baselines3's own archive for
its algorithms, else a pickle."""

import io
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.budget import Budget
from rlverdict.agents.history import Diverged, History
from rlverdict.common.errors import UserError
from rlverdict.engine.building import build_agent, describes_policy
from rlverdict.envs.layers import layers
from rlverdict.store import pickling
from rlverdict.store.runs import AgentConfig
from rlverdict.store.trimming import unused_attributes

PICKLED_SUFFIXES = (".pkl", ".zip")
"""Files that run code when they are read."""


class FrozenPolicy(NamedTuple):
    suffix: str
    data: bytes
    is_trimmed: bool = False

    @classmethod
    def read(cls, path: Path) -> "FrozenPolicy":
        return cls(path.suffix, path.read_bytes())


def freeze(agent: Agent) -> FrozenPolicy:
    if hasattr(agent, "export_archive"):
        return FrozenPolicy(".zip", agent.export_archive())
    arrays = agent.export_policy() if describes_policy(type(agent), "export_policy") else None
    if arrays is None:
        return _pickled(agent)
    for name, array in arrays.items():
        if np.asarray(array).dtype.kind == "f" and np.isnan(array).any():
            raise Diverged(f"the policy's array '{name}' holds NaN")
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return FrozenPolicy(".npz", buffer.getvalue())


def load_policy(
    policy: FrozenPolicy, recipe: AgentConfig, seed: int, budget: Budget | None, env: gym.Env
) -> Agent:
    """An agent that follows the stored policy. It borrows `env`, a training environment."""
    if policy.suffix == ".pkl":
        parts: dict[Hashable, Any] = dict(enumerate(layers(env)))
        parts.update(history=History(), factory=recipe.env.make)
        return pickling.load(io.BytesIO(policy.data), parts.__getitem__)
    agent = build_agent(recipe, seed, budget, env)
    if hasattr(agent, "import_archive"):
        agent.import_archive(policy.data)
        return agent
    with np.load(io.BytesIO(policy.data), allow_pickle=False) as arrays:
        agent.import_policy(dict(arrays))
    return agent


def _pickled(agent: Agent) -> FrozenPolicy:
    left_out: list[tuple[Hashable, Any]] = [("history", agent.history)]
    left_out.append(("factory", agent.env_factory))
    for training_env in agent.envs:
        left_out += enumerate(layers(training_env.env))
    dropped, buffer = unused_attributes(agent, left_out), io.BytesIO()
    try:
        pickling.dump(agent, buffer, left_out, dropped)
    except Exception as error:
        raise UserError(
            f"{type(agent).__name__} cannot be stored ({error}). "
            "Give it export_policy and import_policy, or keep only picklable attributes."
        ) from error
    return FrozenPolicy(".pkl", buffer.getvalue(), bool(dropped))
