"""One agent configuration over several seeds."""

import html
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.api import planning, saving, searching, writers
from rlverdict.api.arguments import Arguments
from rlverdict.api.fitting import finish_together, raise_failures
from rlverdict.common.errors import UserError
from rlverdict.engine.fitted import FittedAgents, sound_manifest
from rlverdict.store.run_tables import read_statistics


class AgentStats(Arguments):
    """`n_fit` independently seeded copies of one agent.

    An environment is an instance, a Gymnasium id or `(constructor, kwargs)`. The budget is
    `budget`, or `n_episodes` among the keyword arguments. Runs are stored under `output_dir`
    (by default `data`, the pipelines' store), so fitting again with the same seed reuses them.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        planning.experiment_of(self)  # so that a mistake shows on the line that made it
        planning.options_of(self)

    # Fitting

    def fit(self) -> None:
        """Train every copy to the end of the budget, in parallel."""
        self.partial_fit(1.0)
        self._state.writers.clear()

    def partial_fit(self, fraction: float) -> None:
        """Train every copy for that share of the whole budget more, and never past its end."""
        runs = {self: planning.runs_to_fit(self, fraction)}
        raise_failures(finish_together(runs, evaluate=False)[self])

    def set_writer(
        self, idx: int, writer_fn: Any, writer_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Send copy `idx`'s returns and scalars to `writer_fn(**writer_kwargs).add_scalar` in its
        worker. `"default"` prints them now and then, and None is silence."""
        if idx not in range(self.n_fit):
            raise UserError(f"there is no copy {idx}; idx runs from 0 to {self.n_fit - 1}.")
        if writer_fn == "default":
            writer_fn, writer_kwargs = writers.ConsoleWriter, {"name": f"{self.agent_name} {idx}"}
        if writer_fn is None:
            self._state.writers.pop(idx, None)
        else:
            self._state.writers[idx] = writers.collector(writer_fn, writer_kwargs, self.init_kwargs)

    @property
    def identifier(self) -> str:
        return self._state.identifier

    @property
    def fitted_agents(self) -> FittedAgents | None:
        """The stored policies as agents; None before any fit."""
        return self._state.agents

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
            metadata = searching.continue_search(self, n_trials, timeout, n_jobs)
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
            metadata = searching.begin_search(self, tuning, search, n_jobs)
        study = self.study
        return study.trials[metadata.chosen_trial], study.trials_dataframe()

    @property
    def best_hyperparams(self) -> dict[str, Any] | None:
        return self._state.best_hyperparams

    @property
    def study(self) -> Any:
        """The latest search as an `optuna.Study`; None before any."""
        return searching.study_of(self._state)

    # Files

    def save(self, filename: str | Path | None = None) -> Path:
        """Write the settings, and where the runs are, to a `.pickle` file, and return its path.
        A name is relative to `output_dir` if one was given, else to the current folder."""
        path = Path(self.output_dir, "stats").resolve() if filename is None else filename
        return saving.save(self, self._state.names_files_from / path)

    @classmethod
    def load(cls, filename: str | Path) -> "AgentStats":
        """The inverse of `save`. It unpickles, so load only files that you trust."""
        arguments, state = saving.load(Path(filename))
        stats = cls(**arguments)
        stats._state, state.is_loaded = state, bool(state.run_folders)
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
        fitted, budget = len(self._state.run_folders), planning.group_of(self).budget
        return f"{fitted} of {self.n_fit} runs fitted, {self._state.spent:,} of {budget}"
