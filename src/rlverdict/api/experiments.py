"""An experiment file, as `AgentStats`."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from rlverdict.api.agent_stats import AgentStats
from rlverdict.common.errors import UserError
from rlverdict.common.names import folder_name
from rlverdict.config.loading import load_experiment
from rlverdict.config.models import Experiment
from rlverdict.engine.groups import groups_of
from rlverdict.envs.making import time_limit
from rlverdict.store.runs import Evaluation, RunGroup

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
    `output_dir` is a new `<output_base_dir>/<experiment>/<agent>/<k>`. Of the file's
    `statistics`, only `lower_is_better` is taken, and scores always come from evaluation.
    """
    experiment, base = load_experiment(Path(path)), Path(output_base_dir).resolve()
    if experiment.offpolicy is not None:
        raise UserError(f"{path} is an off-policy study; run it with --pipeline=offpolicy.")
    is_declared = "n_fit" in experiment.model_fields_set and experiment.n_fit != "auto"
    n_fit = n_fit or (int(experiment.n_fit) if is_declared else _RLBERRY_N_FIT)
    with experiment.naming_the_line():
        groups = groups_of(experiment)
    for group in groups:
        stats = stats_of(experiment, group, n_fit, base)
        stats.n_jobs, stats.joblib_backend, stats.scheduler = n_jobs, joblib_backend, scheduler
        label = label_of(group.agent, group.env, len(experiment.tasks))
        folder = base / folder_name(experiment.name) / folder_name(label)
        stats.output_dir = folder / str(max(numbered(folder), default=0) + 1)
        stats._state.names_files_from = stats.output_dir
        yield experiment.seed, stats


def stats_of(experiment: Experiment, group: RunGroup, n_fit: int, store: Path) -> AgentStats:
    recipe, evaluation = group.recipe, group.evaluation
    if recipe.script:
        raise UserError(f"'{group.agent}' is a script, which only the compare pipeline can run.")
    stats = AgentStats(
        recipe.agent_class,
        {**dict(recipe.env), "name": group.task},
        evaluation.env,
        _horizon(evaluation),
        recipe.init_kwargs,
        recipe.fit_kwargs,
        evaluation.policy_kwargs,
        group.agent,
        n_fit,
        output_dir=store,
        seed=group.seed,
        budget=dict(group.budget) if group.budget else None,
        n_actors=group.n_actors,
        depends_on=recipe.depends_on,
        ignore_inputs=group.ignore_inputs,
    )
    stats._state.more_keys = {key: getattr(experiment, key) for key in _KEYS_OF_EVERY_RUN}
    if experiment.statistics.lower_is_better:
        stats._state.more_keys["statistics"] = {"lower_is_better": True}
    stats._state.code_folders = group.folders
    return stats


def _horizon(evaluation: Evaluation) -> int | None:
    """An `AgentStats` does not know its rivals, so the horizon that they share becomes a number."""
    if evaluation.whole_episodes:
        # Stored results must load where their environment cannot be built.
        with suppress(Exception), closing(evaluation.env.make(for_scoring=True)) as env:
            return time_limit(env) or evaluation.horizon
    return evaluation.horizon


def label_of(agent: str, env: str, n_envs: int) -> str:
    return agent if n_envs == 1 else f"{agent} on {env}"


def numbered(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.glob("*/") if path.name.isdecimal()]
