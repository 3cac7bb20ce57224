"""Writes `revisions.json` again, after an edit under `agents/` or `envs/`.

    python -m tests.releases.revisions               # the edit changes no result
    python -m tests.releases.revisions ppo dqn       # it changes these built-ins' results

It refuses if a built-in's short reference run has moved and its revision is not raised.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import rlverdict.envs
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.libraries import OUR_PACKAGE
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import tables_of
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.store import revisions
from rlverdict.store.code_digest import source_digest

SB3 = "rlverdict.agents.sb3.adapter"
CHAIN, BALL = "rlverdict/Chain-v0", "rlverdict/PBall2D-v0"
SMALL = {"hidden_sizes": [8]}
ON_POLICY = [{"n_steps": 32}, {"n_steps": 32, "fused": False}]
OFF_POLICY = {"learning_starts": 60, "batch_size": 8, "q_net_kwargs": SMALL, "learning_rate": 0.01}
ONE_HOT = "rlverdict.agents.linear.features.OneHotFeatures"
# Each agent's environment, and the settings of each of its reference runs.
TASKS = {
    "lsvi_ucb": (CHAIN, [{"feature_map_fn": ONE_HOT}]),
    "ace": (CHAIN, [{"alpha_a": 0.1, "alpha_w": 0.1, "lambda_c": 0.5, "eta": 1}]),
    "rs_ucbvi": (BALL, [{}]),
    "rs_kernel_ucbvi": (BALL, [{}]),
    "adaptive_ql": (BALL, [{}]),
    "ppo": ("CartPole-v1", [each | {"batch_size": 16, "k_epochs": 2} for each in ON_POLICY]),
    "a2c": ("CartPole-v1", ON_POLICY),
    "dqn": ("CartPole-v1", [OFF_POLICY, OFF_POLICY | {"fused": False}]),
    "pqn": ("CartPole-v1", [{"n_steps": 8, "batch_size": 16, "q_net_kwargs": SMALL}]),
    "sac": ("Pendulum-v1", [OFF_POLICY | {"policy_net_kwargs": SMALL}]),
    "td3": ("Pendulum-v1", [OFF_POLICY | {"policy_net_kwargs": SMALL, "action_noise": "normal"}]),
}


def module_of(name):
    return BUILT_IN_AGENTS[name].rpartition(".")[0]


def environments():
    found = {}
    for name in sorted(set(rlverdict.envs.__all__) - {"gym_make", "get_benchmark_env"}):
        found.setdefault(getattr(rlverdict.envs, name).__module__, []).append(name)
    return found


def built_ins():
    return [revisions.LOOP, *map(module_of, BUILT_IN_AGENTS), SB3, *environments()]


def trajectory(module):
    """A few numbers that move if anything does in a short run."""
    if module in environments():
        return [number for name in environments()[module] for number in _played(name)]
    if module == revisions.LOOP:
        return _trained("random", "CartPole-v1", {})
    if module == SB3:
        return _trained("stable_baselines3.A2C", "CartPole-v1", {"n_steps": 32})
    [name] = [name for name in BUILT_IN_AGENTS if module_of(name) == module]
    env, settings = TASKS.get(name, (CHAIN, [{}]))
    return [number for each in settings for number in _trained(name, env, each)]


def has_moved(was, now):
    """Beyond the rounding that differs between processors."""
    return len(was) != len(now) or not np.allclose(was, now, rtol=1e-4, atol=1e-6)


def released_files():
    names = {
        ".".join(path.relative_to(OUR_PACKAGE.parent).with_suffix("").parts): path
        for path in sorted(OUR_PACKAGE.rglob("*.py"))
    }
    return {
        name.removesuffix(".__init__"): source_digest(path.read_bytes())
        for name, path in names.items()
        if revisions.shapes_runs(name)
    }


def updated(known, trajectories, raised):
    entries = {}
    for module, now in trajectories.items():
        was = known.get(module, {"revision": 1, "trajectory": now})
        if module.rpartition(".")[2] in raised or module in raised:
            entries[module] = {"revision": was["revision"] + 1, "trajectory": now}
        elif not has_moved(was["trajectory"], now):
            entries[module] = was
        elif "base" in raised:  # its revision is in every key
            entries[module] = was | {"trajectory": now}
        else:
            name = module.rpartition(".")[2]
            sys.exit(f"The results of {module} have changed. If that is meant, add: {name}")
    return entries


def _summary(values):
    values = np.asarray(values, float).ravel()
    values = values[np.isfinite(values)]
    return float(f"{np.abs(values) @ (1 + np.arange(len(values)) % 7):.7g}")


def _trained(agent_class, env, settings):
    agents = {"a": {"agent_class": agent_class, "init_kwargs": settings}}
    size = {"n_fit": 1, "n_sim": 2, "budget": {"steps": 96}, "eval_every": 64, "horizon": 24}
    experiment = Experiment.parse({"name": "x", "train_env": env, "agents": agents, **size})
    with (
        tempfile.TemporaryDirectory() as folder,
        Scheduler(RunOptions(output_dir=Path(folder), launcher="sequential")) as scheduler,
    ):
        comparison = RunPlanner(experiment, scheduler)
        [(_, outcome)] = finished = comparison.finish(comparison.runs)
        assert outcome.failure is None, outcome.failure.traceback
        tables, policy = tables_of(finished, scheduler.store), outcome.stored.manifest.policies[-1]
        stored = np.load(outcome.stored.path / policy.file) if policy.file[-3:] == "npz" else {}
        weights = sum(_summary(np.sort(np.abs(stored[name]).ravel() * 1.0)) for name in stored)
        columns = tables.episodes["return"], tables.evaluations["return"], tables.scalars["value"]
        return [*map(_summary, columns), _summary(weights)]


def _played(name):
    envs = rlverdict.envs
    arguments = {
        "DiscretizeStateWrapper": lambda: (envs.MountainCar(), 50),
        "FiniteMDP": lambda: (np.eye(2), np.full((2, 2, 2), 0.5)),
    }
    env = getattr(envs, name)(*arguments.get(name, tuple)())
    env.action_space.seed(0)
    observations, rewards = [env.reset(seed=0)[0]], []
    for _ in range(500):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
        rewards.append(reward)
    return _summary(observations), _summary(rewards)


if __name__ == "__main__":
    table = revisions.table()
    table["files"] = released_files()  # or these very runs would count as edited
    trajectories = {module: trajectory(module) for module in built_ins()}
    table["built_ins"] = updated(table["built_ins"], trajectories, sys.argv[1:])
    lines = {
        part: ",\n".join(f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        for part, entries in table.items()
    }
    parts = ",\n".join(f'  "{part}": {{\n{text}\n  }}' for part, text in lines.items())
    revisions.TABLE.write_text(f"{{\n{parts}\n}}\n", encoding="utf-8", newline="\n")
