"""Mistakes in `statistics:` that show before all the runs are done."""

from collections.abc import Sequence
from statistics import fmean

from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.config.models import Experiment
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import scores_of
from rlverdict.pipelines.analysis.published import Published
from rlverdict.stats.scales import Scales
from rlverdict.stats.settings import SUITE, Metric, info_column
from rlverdict.store.runs import Run, RunGroup


def check_statistics(
    experiment: Experiment, groups: Sequence[RunGroup], published: Published
) -> None:
    settings = experiment.statistics
    if settings.score == "curve_average":
        stoppers = (c.constructor for group in groups for c in group.recipe.stopping_callbacks)
        if experiment.eval_every == 0 or "early_stopping" in stoppers:
            problem = "needs whole curves: remove eval_every: 0 and early_stopping."
            raise SettingError(("statistics", "score"), problem)
    envs = list(dict.fromkeys(group.env for group in groups))
    scales = Scales.of(envs, settings, experiment.references, normalised=False)
    for env in envs:
        with under_key("statistics", "floor"):
            _check_within(scales.score(settings.floor, env), scales.bounds(env), env)
    with under_key("statistics", "bounds"):
        for agent, env, score in published.tables.scores[["agent", "env", "score"]].to_numpy():
            _check_within(score, scales.bounds(env), env, f"a score of '{agent}'")
    for index, figure in enumerate(settings.reported):
        if figure.env == SUITE and not scales.is_suite:
            problem = "there is no suite. Give each environment normalise: {low, high}."
            raise SettingError(("statistics", "reported", index, "env"), problem)
    for name, metric in settings.metrics.items():
        if timed := [g for g in groups if scales.score(metric.steps_to, g.env) is not None]:
            with under_key("statistics", "metrics", name):
                _check_curves(metric, timed, published)


def check_scores(experiment: Experiment, runs: Sequence[Run], scheduler: Scheduler) -> None:
    """Of those of these runs that are already scored, against the declared bounds."""
    settings = experiment.statistics
    metrics = {name: metric for name, metric in settings.metrics.items() if metric.bounds}
    if settings.bounds is None and not metrics:
        return
    scales = Scales.of(list(experiment.tasks), settings, experiment.references, normalised=False)
    outcomes = ((run, scheduler.look_up(Job(run))) for run in runs)
    scored = [(run, outcome) for run, outcome in outcomes if outcome.scores]
    for (run, outcome), score in zip(
        scored, scores_of(scored, settings.score)["score"], strict=True
    ):
        env = run.group.env
        with under_key("statistics", "bounds"):
            _check_within(score, scales.bounds(env), env, f"a score of '{run.group.agent}'")
        for name, metric in metrics.items():
            assert outcome.scores and metric.info
            values = outcome.scores.policies[-1].info[info_column(metric.info, metric.reduce)]
            bounds = Scales({}, settings.model_copy(update={"bounds": metric.bounds})).bounds(env)
            with under_key("statistics", "metrics", name, "bounds"):
                _check_within(fmean(values), bounds, env, f"a value of '{run.group.agent}'")


def _check_within(
    score: float | None, bounds: tuple[float, float], env: str, what: str = "the floor"
) -> None:
    low, high = bounds
    if score is not None and max(low - score, score - high) > 1e-12 * abs(score):
        raise UserError(
            f"{what} on '{env}' is {score:g}, outside the bounds [{low:g}, {high:g}]. "
            "Widen the bounds or remove them."
        )


def _check_curves(metric: Metric, groups: Sequence[RunGroup], published: Published) -> None:
    """`steps_to` needs evaluations that are made at the same points of the same kind of budget."""
    ours = [group for group in groups if group.is_built_here and group.budget]
    units = {group.budget.unit for group in ours if group.budget}
    if len(published.tables.evaluations) or not all(group.is_built_here for group in groups):
        units.add("steps")
    if len(units) > 1:
        raise UserError("steps_to needs one unit of training. Give every budget in steps.")
    if any(group.eval_every == 0 for group in ours):
        raise UserError("steps_to needs evaluations during training. Remove eval_every: 0.")
    shared: dict[str, set[int]] = {}
    for run in (group.run(0) for group in ours):
        if run.points:
            points, env = {*run.points, run.until}, run.group.env
            shared[env] = shared.get(env, points) & points
            if len(shared[env]) < metric.hold:
                raise UserError(
                    f"on '{env}' the agents would share {len(shared[env])} evaluations, and "
                    f"steps_to needs {metric.hold}. Set a smaller eval_every."
                )
