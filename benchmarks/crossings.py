"""Whether every built-in agent, and one of Stable-Baselines3's, works with every feature.

Run `python -m benchmarks.crossings`. All are tuned and trained once in this process, on tiny
budgets. Every other way to the same runs must then give the same numbers.
"""

import argparse
import io
import json
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pandas.testing import assert_frame_equal

from rlverdict import AgentStats, compare_policies, load_experiment_results
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.collectors import Collector

ROOT = Path(__file__).parents[1]
SB3 = "stable_baselines3.PPO"
NAMES = [*BUILT_IN_AGENTS, SB3]
STEPS, N_SIM = 384, 2

GRID = {"id": "rlverdict/GridWorld-v0", "params": {"nrows": 3, "ncols": 3, "walls": []}}
BALL = {"id": "rlverdict/BallBenchmark-v0", "params": {"level": 1}}
ROLLOUTS = {"n_envs": 2, "n_steps": 32}
SMALL = {"hidden_sizes": [16]}
# An agent that is not listed runs on the grid. Without `search`, its class's own space is tuned.
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "random": {"tune": False},
    "value_iteration": {"search": {"gamma": {"low": 0.5, "high": 1}}},
    "mbqvi": {"search": {"gamma": {"low": 0.5, "high": 1}}},
    "lsvi_ucb": {
        "init_kwargs": {"feature_map_fn": "rlverdict.agents.linear.features.OneHotFeatures"}
    },
    "ucbvi": {"budget": {"episodes": 48}},
    "rs_ucbvi": {"train_env": BALL, "budget": {"episodes": 32}},
    "rs_kernel_ucbvi": {"train_env": BALL},
    "adaptive_ql": {"train_env": BALL},
    "ppo": {"train_env": "CartPole-v1", "init_kwargs": ROLLOUTS},
    "a2c": {"train_env": BALL, "init_kwargs": {"n_envs": 2}, "budget": {"episodes": 32}},
    "dqn": {"train_env": "CartPole-v1"},
    "sac": {
        "train_env": "Pendulum-v1",
        "init_kwargs": {"train_freq": 32, "policy_net_kwargs": SMALL, "q_net_kwargs": SMALL},
    },
    "td3": {
        "train_env": "Pendulum-v1",
        "init_kwargs": {"train_freq": 32, "policy_net_kwargs": SMALL, "q_net_kwargs": SMALL},
    },
    "pqn": {"train_env": "CartPole-v1", "init_kwargs": ROLLOUTS},
    "ace": {"init_kwargs": {"eta": 1}},
    SB3: {"train_env": "CartPole-v1", "init_kwargs": ROLLOUTS | {"n_epochs": 2}},
}
PLANNERS = ("value_iteration", "mbqvi")
"""They fit in one call, so there is no middle to resume from."""


class NotApplicable(Exception):
    pass


class Interrupter(Collector):
    """Presses Ctrl-C as a run begins its second checkpoint, and tells of a resume."""

    def __init__(self, *place: Any, witness: str) -> None:
        super().__init__(*place)
        self.witness, self.n_checkpoints = Path(witness), 0

    def pre_training(self) -> None:
        if self.first_episode > 0:
            self.witness.write_text("resumed")

    def flush(self) -> None:
        self.n_checkpoints += 1
        if self.n_checkpoints == 2 and not self.witness.exists():
            self.witness.write_text("interrupted")
            signal.raise_signal(signal.SIGINT)


@dataclass(frozen=True)
class Output:
    """What one command left."""

    folder: Path
    tables: dict[str, pd.DataFrame]

    def rows(self, table: str, agent: str) -> pd.DataFrame:
        frame = self.tables[table]
        return frame[frame["agent"] == agent].reset_index(drop=True)

    def trials(self, agent: str) -> list[dict[str, Any]]:
        studies = (json.loads(p.read_bytes()) for p in self.folder.glob("05_*/*/tuned/*.json"))
        return next((study["trials"] for study in studies if study["agent"] == agent), [])


class Crossings:
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder, self.names = folder, names
        self._whole = cache(self._attempt)

    def all(self) -> dict[str, Callable[[str], None]]:
        return {
            "tuning": self.tuning,
            "resume": self.resume,
            "evaluate": self.evaluate,
            "joblib": partial(self.launcher, "joblib"),
            "dask": partial(self.launcher, "dask"),
            "Python": self.python,
        }

    @cached_property
    def reference(self) -> Output:
        return self._run("compare", "reference", self.names, whole=True)

    def tuning(self, name: str) -> None:
        assert list(self.reference.rows("scores", name)["status"]) == ["ok", "ok"]
        if name == "random":
            raise NotApplicable
        trials = self.reference.trials(name)
        assert [trial["error"] for trial in trials] == [None, None], trials
        assert None not in [trial["confirmed_score"] for trial in trials], trials

    def resume(self, name: str) -> None:
        if name in PLANNERS:
            raise NotApplicable
        store, witness = f"resumed {name}", self.folder / f"{name}.witness"
        self._copy("06_models/studies", store)
        keys = {
            "checkpoint": {"every_steps": STEPS // 4},
            "collectors": [{"benchmarks.crossings.Interrupter": {"witness": str(witness)}}],
        }
        with suppress(KeyboardInterrupt):
            self._run("compare", store, [name], **keys)
        assert witness.read_text() == "interrupted"
        resumed = self._run("compare", store, [name], **keys)
        assert witness.read_text() == "resumed"
        self._assert_as_reference(resumed, name)

    def evaluate(self, name: str) -> None:
        """More episodes of the stored policies begin with those already played."""
        rescored = self._once("evaluate", "rescored", n_sim=N_SIM + 1)
        played = rescored.rows("evaluations", name)
        assert played["episode"].max() == N_SIM
        earlier = played.query(f"episode < {N_SIM}").reset_index(drop=True)
        assert_frame_equal(earlier, self.reference.rows("evaluations", name), check_exact=True)

    def launcher(self, launcher: str, name: str) -> None:
        output = self._once("compare", launcher, launcher=launcher, n_jobs=2)
        assert output.trials(name) == self.reference.trials(name)
        self._assert_as_reference(output, name)

    def python(self, name: str) -> None:
        stored = self._loaded["stats"][name]
        given = ("agent_class", "train_env", "init_kwargs", "agent_name", "seed", "budget", "n_fit")
        arguments = {key: getattr(stored, key) for key in given}
        stats = AgentStats(**arguments, n_jobs=1, output_dir=self.folder / "python")
        stats.partial_fit(0.4)
        stats = AgentStats.load(stats.save())
        stats.fit()
        np.testing.assert_equal(
            stats.fit_statistics.get("episode_rewards"),
            stored.fit_statistics.get("episode_rewards"),
        )
        scores = compare_policies([stats], n_sim=N_SIM, plot=False).analysis.scores["score"]
        assert list(scores) == list(self.reference.rows("scores", name)["score"])
        agent = stats.fitted_agents[0]
        assert agent.env.action_space.contains(agent.policy(agent.env.reset(seed=0)[0]))
        if name != "random":
            search = OWN_SETTINGS.get(name, {}).get("search")
            best, _ = stats.optimize_hyperparams(1, n_fit=1, n_sim=1, n_jobs=1, search=search)
            assert np.isfinite(best.value)

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        return load_experiment_results(self.reference.folder, "crossings")

    def _assert_as_reference(self, output: Output, name: str) -> None:
        for table in output.tables:
            expected = self.reference.rows(table, name)
            assert_frame_equal(output.rows(table, name), expected, check_exact=True, obj=table)

    def _once(self, pipeline: str, store: str, **params: Any) -> Output:
        """One command for all agents, whether it works or not, since workers are slow to start."""
        output = self._whole(pipeline, store, **params)
        if isinstance(output, Exception):
            raise RuntimeError(f"{pipeline} failed: {output}")
        return output

    def _attempt(self, pipeline: str, store: str, **params: Any) -> Output | Exception:
        if pipeline == "evaluate":
            self._copy("06_models", store)
        try:
            return self._run(pipeline, store, self.names, **params)
        except Exception as error:
            traceback.print_exc()
            return error

    def _copy(self, part: str, store: str) -> None:
        if (self.reference.folder / part).exists():
            shutil.copytree(self.reference.folder / part, self.folder / store / part)

    def _run(
        self, pipeline: str, store: str, names: Sequence[str], whole: bool = False, **params: Any
    ) -> Output:
        """Unless `whole`, it stops once the tables are written."""
        from kedro.framework.session import KedroSession
        from kedro.framework.startup import bootstrap_project

        file, output_dir = self.folder / "crossings.yml", self.folder / store
        own = {key: params.pop(key) for key in ("checkpoint", "collectors") if key in params}
        file.write_text(yaml.safe_dump(experiment_of(names) | own, sort_keys=False))
        place = {"experiment": str(file), "output_dir": str(output_dir)}
        params = {**place, "launcher": "sequential", "tracking": False, **params}
        bootstrap_project(ROOT)
        with KedroSession.create(ROOT, runtime_params=params) as session:
            session.run(pipeline_names=[pipeline], to_nodes=None if whole else ["gather"])
        result = output_dir / "08_reporting" / "crossings"
        tables = {p.stem: pd.read_parquet(p) for p in result.glob("*.parquet")}
        # Only an experiment that tunes some agent has this column.
        scores = pd.read_csv(result / "scores.csv").drop(columns="search", errors="ignore")
        return Output(output_dir, tables | {"scores": scores})


def experiment_of(names: Sequence[str]) -> dict[str, Any]:
    """Each trial pauses half-way for the pruner, and both trials are finalists."""
    agents = {name: {"agent_class": name, **OWN_SETTINGS.get(name, {})} for name in names}
    tuning = {"n_trials": 2, "n_fit": 1, "n_sim": 1, "n_confirm": 1}
    pausing = {"pruner_method": "median", "partial_fit_fraction": 0.5}
    return {
        "n_fit": 2,
        "budget": {"steps": STEPS},
        "horizon": 12,
        "n_sim": N_SIM,
        "n_sim_curve": 1,
        "eval_every": STEPS // 2,
        "exact_scores": False,
        "train_env": GRID,
        "tuning": None if list(names) == ["random"] else tuning | pausing,
        "agents": agents,
    }


def outcome_of(crossing: Callable[[str], None], name: str) -> str:
    try:
        with redirect_stdout(io.StringIO()):
            crossing(name)
    except NotApplicable:
        return "n/a"
    except Exception:
        print(f"\n{name}:\n{traceback.format_exc()}", file=sys.stderr)
        return "FAILED"
    return "ok"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, metavar="AGENT", help="these agents")
    parser.add_argument("--quick", action="store_true", help="start no worker processes")
    arguments = parser.parse_args()
    names = arguments.only or NAMES
    with tempfile.TemporaryDirectory() as scratch:
        crossings = Crossings(Path(scratch), names)
        with redirect_stdout(io.StringIO()):
            crossings.reference  # noqa: B018  (nothing can be compared if this fails)
        columns = {
            title: [outcome_of(crossing, name) for name in names]
            for title, crossing in crossings.all().items()
            if not (arguments.quick and title in ("joblib", "dask"))
        }
    print(f"| Agent | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, *outcomes in zip(names, *columns.values(), strict=True):
        print(f"| {name} | {' | '.join(outcomes)} |")
    return int(any("FAILED" in outcomes for outcomes in columns.values()))


if __name__ == "__main__":
    sys.exit(main())
