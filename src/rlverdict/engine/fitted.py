"""Stored runs as working agents."""

import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

from rlverdict.agents.base import Agent
from rlverdict.agents.budget import Budget
from rlverdict.common.errors import UserError
from rlverdict.common.randomness import borrowed_globals
from rlverdict.common.wording import counted
from rlverdict.engine.jobs.job import RECIPE_PICKLE
from rlverdict.engine.policies import FrozenPolicy, add_wrappers, load_policy
from rlverdict.envs import roles
from rlverdict.store.checkpoints import checkpoints_in
from rlverdict.store.fingerprint import from_json
from rlverdict.store.records import MANIFEST, Manifest, read_record
from rlverdict.store.run_store import damaged
from rlverdict.store.runs import AgentConfig
from rlverdict.store.user_code import search_beside


class FittedAgents(Sequence[Agent]):
    """The agents of some finished runs. Each is loaded when it is first asked for."""

    def __init__(self, run_folders: Sequence[Path], code_folders: Sequence[Path] = ()) -> None:
        self.run_folders = list(run_folders)
        self.code_folders = list(code_folders)
        self._loaded: dict[Path, Agent] = {}
        self._open: list[Agent] = []

    def __len__(self) -> int:
        return len(self.run_folders)

    @overload
    def __getitem__(self, index: int) -> Agent: ...
    @overload
    def __getitem__(self, index: slice) -> "FittedAgents": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return FittedAgents(self.run_folders[index], self.code_folders)
        folder = self.run_folders[index]
        if folder not in self._loaded:
            search_beside(path for path in self.code_folders if path.is_dir())
            try:
                agent = load_agent(folder)
            except Exception:
                if not self._open:
                    raise
                self._close_environments()  # a process may be allowed only one
                agent = load_agent(folder)
            self._loaded[folder] = agent
            self._open.append(agent)
        return self._loaded[folder]

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'fitted agent')}>"

    def close(self) -> None:
        """Close the environments of the agents loaded so far."""
        self._close_environments()
        self._loaded.clear()

    def _close_environments(self) -> None:
        while self._open:
            self._open.pop().close()


def sound_manifest(folder: Path) -> Manifest:
    manifest = read_record(Manifest, folder / MANIFEST)
    broken = folder / MANIFEST if manifest is None else damaged(folder, manifest)
    if manifest is None or broken:
        raise UserError(f"{broken} is damaged or missing. Fit again to restore it.")
    return manifest


def load_agent(folder: Path) -> Agent:
    manifest = sound_manifest(folder)
    if manifest.command:
        raise UserError(f"a script stores no policy of ours. What it saved is in {folder / 'out'}.")
    if RECIPE_PICKLE in manifest.checksums:
        recipe = pickle.loads((folder / RECIPE_PICKLE).read_bytes())
    else:
        recipe = AgentConfig.parse(from_json(manifest.recipe))
    make_env, last = partial(recipe.env.make, manifest.env_seed or 0), manifest.policies[-1]
    policy = FrozenPolicy.read(folder, last)
    for checkpoint in checkpoints_in(folder) if last.is_trimmed else ():
        is_last = checkpoint.header.trace.steps == manifest.steps
        if is_last and (state := checkpoint.load(make_env, manifest.seed)):
            agent = state.agent
            if policy.wrappers:
                add_wrappers(agent, agent.env.env, policy.wrappers)
            break
    else:
        budget = Budget.parse(manifest.budget) if manifest.budget else None
        with borrowed_globals(manifest.seed):
            agent = load_policy(policy, recipe, manifest.seed, budget, make_env(), *make_env.args)
    if policy.wrappers:  # its own environment must give what its policy now takes
        # Set on the wrapper, or Gymnasium would read it from the environment that goes in below.
        agent.env.observation_space = agent.env.observation_space
        agent.env.env = roles.for_scoring(agent.env.env, roles.sorted_out(agent.env.env))
    return agent
