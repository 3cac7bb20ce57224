"""An experiment file, as `AgentStats`."""

from collections.abc import Iterator
from pathlib import Path

from rlverdict.api.agent_stats import AgentStats
from rlverdict.common.errors import UserError
from rlverdict.common.names import folder_name
from rlverdict.experiment.cells import cells_of
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.spec.loading import load_experiment
from rlverdict.experiment.spec.models import Experiment

_KEYS_OF_EVERY_RUN = (
    "eval_every",
    "checkpoint",
    "time_limit",
    "retries",
    "collectors",
    "callbacks",
)
_RLBERRY_N_FIT = 4


def parse_experiment_config(
    path: str | Path,
    n_fit: int | None = None,
    n_jobs: int = 4,
    output_base_dir: str | Path = "results",
    joblib_backend: str = "loky",
    *,
    scheduler: str | Path | None = None,
) -> Iterator[tuple[int, AgentStats]]:
    """The seed and an unfitted `AgentStats` for each agent and environment of an experiment file.

    `n_fit` defaults to the file's, else 4. Runs are stored under `output_base_dir`, and each
    `output_dir` is a new `<output_base_dir>/<experiment>/<agent>/<k>`.
    """
    experiment, base = load_experiment(Path(path)), Path(output_base_dir).resolve()
    if experiment.offpolicy is not None:
        raise UserError(f"{path} is an off-policy study; run it with --pipeline=offpolicy.")
    is_declared = "n_fit" in experiment.model_fields_set and experiment.n_fit != "auto"
    n_fit = n_fit or (int(experiment.n_fit) if is_declared else _RLBERRY_N_FIT)
    with experiment.naming_the_line():
        cells = cells_of(experiment)
    for cell in cells:
        stats = stats_of(experiment, cell, n_fit, base)
        stats.n_jobs, stats.joblib_backend, stats.scheduler = n_jobs, joblib_backend, scheduler
        label = label_of(cell.agent, cell.env, len(experiment.tasks))
        folder = base / folder_name(experiment.name) / folder_name(label)
        stats.output_dir = folder / str(max(numbered(folder), default=0) + 1)
        stats._state.names_files_from = stats.output_dir
        yield experiment.seed, stats


def stats_of(experiment: Experiment, cell: Cell, n_fit: int, store: Path) -> AgentStats:
    recipe, evaluation = cell.recipe, cell.evaluation
    stats = AgentStats(
        recipe.agent_class,
        {**dict(recipe.env), "name": cell.env},
        evaluation.env,
        evaluation.horizon,
        recipe.init_kwargs,
        recipe.fit_kwargs,
        evaluation.policy_kwargs,
        cell.agent,
        n_fit,
        output_dir=store,
        seed=cell.seed,
        budget=dict(cell.budget) if cell.budget else None,
        n_actors=cell.n_actors,
        depends_on=recipe.depends_on,
        ignore_inputs=cell.ignore_inputs,
    )
    stats._state.more_keys = {key: getattr(experiment, key) for key in _KEYS_OF_EVERY_RUN}
    stats._state.code_folders = cell.folders
    return stats


def label_of(agent: str, env: str, n_envs: int) -> str:
    return agent if n_envs == 1 else f"{agent} on {env}"


def numbered(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.glob("*/") if path.name.isdecimal()]
