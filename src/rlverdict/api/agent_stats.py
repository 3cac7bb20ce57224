"""One agent configuration over several seeds."""

import html
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.agents.budget import Budget
from rlverdict.api import saving, searching, writers
from rlverdict.api.seeding import default_seed
from rlverdict.api.session import open_engine, raise_failures
from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.common.names import slug
from rlverdict.experiment.cells import cells_of
from rlverdict.experiment.fitted import FittedAgents, sound_manifest
from rlverdict.experiment.options import RunOptions
from rlverdict.experiment.running.building import agent_class_of, constructor_parameters
from rlverdict.experiment.running.job import Job
from rlverdict.experiment.runs import Cell, Identity, Run
from rlverdict.experiment.spec.environment import Component, EnvSpec, short_name
from rlverdict.experiment.spec.models import Experiment
from rlverdict.experiment.store.detaching import detached
from rlverdict.experiment.store.run_tables import read_statistics
from rlverdict.experiment.tabulate import Finished
from rlverdict.experiment.user_code import search_beside

_LAUNCHERS = {"loky": "joblib", "multiprocessing": "joblib", "threading": "sequential"}


@dataclass
class State:
    """What an `AgentStats` has done, and what it knows beyond its arguments."""

    store: Path
    names_files_from: Path
    identifier: str
    spent: int = 0
    spent_on: str | None = None
    """The settings that `spent` belongs to, where they are known."""
    run_folders: list[Path] = field(default_factory=list)
    study: Path | None = None
    last_tuning: dict[str, Any] | None = None
    best_hyperparams: dict[str, Any] | None = None
    more_keys: dict[str, Any] = field(default_factory=dict)
    """Further keys of the experiment that it was read from."""
    code_folders: tuple[Path, ...] = ()


@dataclass(eq=False, repr=False)
class AgentStats:
    """`n_fit` independently seeded copies of one agent.

    An environment is an instance, a Gymnasium id or `(constructor, kwargs)`. The budget is
    `budget`, or `n_episodes` among the keyword arguments. Runs are stored under `output_dir`
    (by default `data`, the pipelines' store), so fitting again with the same seed reuses them.
    """

    agent_class: Any
    train_env: Any
    eval_env: Any = None
    eval_horizon: int | None = None
    init_kwargs: Any = None
    fit_kwargs: Any = None
    policy_kwargs: Any = None
    agent_name: Any = None
    n_fit: int = 4
    n_jobs: int = 4
    output_dir: Any = None
    joblib_backend: str = "loky"
    """`threading` runs in this process, one run at a time: threads would change the results."""
    thread_logging_level: str = "INFO"
    """Accepted for rlberry's scripts; `set_writer` decides what a run prints."""
    seed: Any = None
    _: KW_ONLY
    budget: Mapping[str, int] | None = None
    tracking: bool = False
    """Mirror the runs in MLflow."""

    def __post_init__(self) -> None:
        for group in ("init_kwargs", "fit_kwargs", "policy_kwargs"):
            setattr(self, group, dict(getattr(self, group) or {}))
        self.seed = default_seed() if self.seed is None else self.seed
        if self.agent_name is None:
            own = getattr(self.agent_class, "name", None)
            stem = short_name(self.agent_class)
            self.agent_name = own if isinstance(own, str) else stem.removesuffix("Agent") or stem
        identifier = f"{slug(self.agent_name)}-{uuid.uuid4().hex[:8]}"
        given = None if self.output_dir is None else Path(self.output_dir).resolve()
        store = given or Path("data").resolve()
        self.output_dir = given or store / "stats" / identifier
        self._state = State(store, given or Path(), identifier)
        self._writers: dict[int, Component] = {}
        self._agents: FittedAgents | None = None
        self._experiment()
        self._options()

    # Fitting

    def fit(self) -> None:
        """Train every copy to the end of the budget, in parallel."""
        self._fit(self._runs_until(1.0))
        self._writers.clear()

    def partial_fit(self, fraction: float) -> None:
        """Train every copy for that share of the whole budget more, and never past its end."""
        self._fit(self._runs_until(fraction))

    def set_writer(
        self, idx: int, writer_fn: Any, writer_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Send copy `idx`'s returns and scalars to `writer_fn(**writer_kwargs).add_scalar` in its
        worker. `"default"` prints them now and then, and None is silence."""
        if idx not in range(self.n_fit):
            raise UserError(f"there is no copy {idx}; idx runs from 0 to {self.n_fit - 1}.")
        self._writers.pop(idx, None)
        if writer_fn == "default":
            writer_fn, writer_kwargs = writers.ConsoleWriter, {"name": f"{self.agent_name} {idx}"}
        if writer_fn is not None:
            params = {
                "make_writer": writer_fn,
                "writer_kwargs": dict(writer_kwargs or {}),
                "hyperparameters": writers.markdown_table(self.init_kwargs),
                "request": uuid.uuid4().hex,
            }
            self._writers[idx] = Component(constructor=writers.WriterCollector, params=params)

    @property
    def identifier(self) -> str:
        return self._state.identifier

    @property
    def fitted_agents(self) -> FittedAgents | None:
        """The stored policies as agents; None before any fit."""
        if self._agents is None and self._state.run_folders:
            self._agents = FittedAgents(self._state.run_folders, self._state.code_folders)
        return self._agents

    @property
    def fit_statistics(self) -> dict[str, list[Any]]:
        """For each key that the agents' `fit` reports, one value for each copy."""
        for folder in self._state.run_folders:
            sound_manifest(folder)
        reported = list(map(read_statistics, self._state.run_folders))
        keys = dict.fromkeys(key for each in reported for key in each)
        return {key: [each.get(key) for each in reported] for key in keys}

    # Tuning

    def optimize_hyperparams(
        self,
        n_trials: int = 5,
        timeout: float | None = 60,
        n_sim: int = 5,
        n_fit: int = 2,
        n_jobs: int = 2,
        sampler_method: str = "random",
        pruner_method: str = "halving",
        continue_previous: bool = False,
        partial_fit_fraction: float = 0.25,
        sampler_kwargs: Mapping[str, Any] | None = None,
        evaluation_function: Callable[..., Any] | None = None,
        evaluation_function_kwargs: Mapping[str, Any] | None = None,
        disable_evaluation_writers: bool = True,
        *,
        search: Mapping[str, Any] | None = None,
    ) -> tuple[Any, pd.DataFrame]:
        """Search `search`, or the class's `sample_parameters`, and merge the winner into
        `init_kwargs`. Returns its trial and the table of all trials; `fit` then trains it on fresh
        seeds. `n_sim` counts episodes in all, not for each seed. Trials never have writers."""
        if continue_previous:
            request = searching.continued(self._state.last_tuning, self.study, n_trials, timeout)
        else:
            tuning = {
                "n_trials": n_trials,
                "timeout": timeout,
                "n_fit": n_fit,
                "n_sim": math.ceil(n_sim / max(n_fit, 1)),
                "sampler_method": sampler_method,
                "sampler_kwargs": sampler_kwargs,
                "pruner_method": pruner_method,
                "partial_fit_fraction": partial_fit_fraction,
                "evaluation_function": evaluation_function,
                "evaluation_function_kwargs": evaluation_function_kwargs,
                "eval_env": self.eval_env,
            }
            request = {"tuning": tuning, "search": search, "init_kwargs": dict(self.init_kwargs)}
        self._notice_edited_files()
        experiment = self._experiment(**request)
        tuned, path = searching.search(experiment, self._cell(experiment), self._options(n_jobs))
        earlier = self.best_hyperparams if continue_previous else None
        self.init_kwargs = searching.with_winner(self.init_kwargs, earlier, tuned)
        self._agents = None
        self._state = replace(
            self._state,
            spent=0,
            run_folders=[],
            study=path,
            last_tuning={**request, "n_done": len(tuned.facts.trials)},
            best_hyperparams=tuned.values,
        )
        study = self.study
        return study.trials[tuned.facts.chosen_trial], study.trials_dataframe()

    @property
    def best_hyperparams(self) -> dict[str, Any] | None:
        return self._state.best_hyperparams

    @property
    def study(self) -> Any:
        """The latest search as an `optuna.Study`; None before any."""
        return searching.study_of(self._state.study, self._state.last_tuning)

    # Files

    def save(self, filename: str | Path | None = None) -> Path:
        """Write the settings, and where the runs are, to a `.pickle` file, and return its path.
        A name is relative to `output_dir` if one was given, else to the current folder."""
        path = self.output_dir / "stats" if filename is None else filename
        return saving.save(self, self._state, self._state.names_files_from / path)

    @classmethod
    def load(cls, filename: str | Path) -> "AgentStats":
        """The inverse of `save`. It unpickles, so load only files that you trust."""
        arguments, state = saving.load(Path(filename))
        stats = cls(**arguments)
        stats._state = State(**state)
        return stats

    def save_results(self, output_dir: str | Path | None = None) -> None:
        """Write `stats_<key>.csv` for each fit statistic, and `best_hyperparams.json` if tuned."""
        folder = Path(output_dir or self.output_dir)
        saving.save_results(folder, self.fit_statistics, self.best_hyperparams)

    def __repr__(self) -> str:
        return f"<AgentStats {self.agent_name!r}: {self._progress()}>"

    def _repr_html_(self) -> str:
        columns = ("run", "seed", "steps", "episodes", "seconds")
        manifests = map(sound_manifest, self._state.run_folders)
        runs = pd.DataFrame([[getattr(m, c) for c in columns] for m in manifests], columns=columns)
        table = runs.round(2).to_html(index=False) if len(runs) else ""
        return f"<p><b>{html.escape(self.agent_name)}</b>: {self._progress()}</p>{table}"

    def _progress(self) -> str:
        fitted, budget = len(self._state.run_folders), self._cell().budget
        return f"{fitted} of {self.n_fit} runs fitted, {self._state.spent:,} of {budget}"

    # The engine's view, shared with the other functions of this package

    def _experiment(self, tuning: Any = None, **agent_keys: Any) -> Experiment:
        agent = {
            "agent_class": self.agent_class,
            "init_kwargs": self.init_kwargs,
            "fit_kwargs": self.fit_kwargs,
            "policy_kwargs": self.policy_kwargs,
        }
        settings = {
            "name": self.agent_name,
            "seed": self.seed,
            "n_fit": self.n_fit,
            "budget": self.budget,
            "eval_every": 0,
            "eval_horizon": self.eval_horizon,
            "train_env": self.train_env,
            "eval_env": self.eval_env,
            "agents": {self.agent_name: agent | agent_keys},
            "tuning": tuning,
            **self._state.more_keys,
        }
        search_beside(self._state.code_folders)
        return Experiment.parse(detached(settings))

    def _options(self, n_jobs: int | None = None) -> RunOptions:
        if self.joblib_backend not in _LAUNCHERS:
            hint = did_you_mean(self.joblib_backend, _LAUNCHERS)
            raise SettingError(("joblib_backend",), f"unknown backend. {hint}")
        n_jobs = n_jobs or self.n_jobs
        launcher = "sequential" if n_jobs == 1 else _LAUNCHERS[self.joblib_backend]
        where = {"output_dir": self._state.store, "tracking": self.tracking}
        return RunOptions.parse({"launcher": launcher, "n_jobs": n_jobs, **where})

    def _cell(self, experiment: Experiment | None = None) -> Cell:
        """Without a budget it has the class's own default, as an agent used alone does."""
        [cell] = cells_of(experiment or self._experiment())
        cell = replace(cell, folders=self._state.code_folders)
        if cell.budget is not None:
            return cell
        cls = agent_class_of(cell.recipe)
        default = getattr(constructor_parameters(cls)[0].get("n_episodes"), "default", None)
        is_count = isinstance(default, int)
        return replace(cell, budget=Budget(episodes=default) if is_count else cls.default_budget)

    def _runs_until(self, fraction: float) -> list[Run]:
        # Fitting evaluates nothing, so it must not be refused for want of an evaluation horizon.
        cells = self._cell_of_each_run(horizon=1)
        assert cells[0].budget is not None
        until = self._spent_on(cells[0]) + cells[0].budget.share(fraction)
        for idx, writer in self._writers.items():
            cells[idx] = replace(cells[idx], collectors=(*cells[idx].collectors, writer))
        return [cell.run(idx, until=until) for idx, cell in enumerate(cells)]

    def _runs_to_score(self, eval_env: Any, **evaluation: Any) -> list[Run]:
        """The runs as far as they are fitted, or to the end if they are not."""
        changes = {key: value for key, value in evaluation.items() if value is not None}
        if eval_env is not None:
            changes["env"] = EnvSpec.parse(eval_env)
        cells = self._cell_of_each_run(**changes)
        until = self._spent_on(cells[0]) or None
        return [cell.run(idx, until=until) for idx, cell in enumerate(cells)]

    def _cell_of_each_run(self, **evaluation: Any) -> list[Cell]:
        def new_cell() -> Cell:
            cell = self._cell()
            return replace(cell, evaluation=cell.evaluation.model_copy(update=detached(evaluation)))

        self._notice_edited_files()
        if self._options().launcher == "sequential":  # as apart as they would be in workers
            return [new_cell() for _ in range(self.n_fit)]
        return [new_cell()] * self.n_fit

    def _notice_edited_files(self) -> None:
        """Identifying a class unloads its module if the file has changed. From then on the class
        in memory is known by its own code, and not by a file that it no longer matches."""
        cell = self._cell()
        Identity.of(cell.recipe, cell.evaluation)

    def _spent_on(self, cell: Cell) -> int:
        """What was spent under other settings does not count."""
        return self._state.spent if self._state.spent_on in (None, _settings_key(cell)) else 0

    def _fit(self, runs: Sequence[Run]) -> None:
        with open_engine(self._options(), self.agent_name, "fit") as engine:
            finished = list(zip(runs, engine.run([Job(run, False) for run in runs]), strict=True))
        self._adopt(finished)
        raise_failures(finished)

    def _adopt(self, finished: Finished) -> None:
        folders = [outcome.stored.path for _, outcome in finished if outcome.stored]
        if folders != self._state.run_folders:
            self._state.run_folders, self._agents = folders, None
        if len(folders) == len(finished):  # otherwise the same call must ask for the same runs
            run = finished[0][0]
            self._state.spent, self._state.spent_on = run.until, _settings_key(run.cell)


def _settings_key(cell: Cell) -> str:
    return f"{cell.run(0).lineage} {cell.budget}"
