"""What a study will be able to claim, told before it is run."""

import math
from collections.abc import Iterator
from statistics import fmean

from rlverdict.common.wording import listed, percent, rate
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.stats.certified import runs_to_certify
from rlverdict.stats.grids import grids_of
from rlverdict.stats.intervals import unseen_rate
from rlverdict.stats.scales import Scales
from rlverdict.stats.settings import FEWEST_RUNS, SETTLED_TASKS, SUITE
from rlverdict.stats.tail import FEWEST_IN_TAIL


def planned_agents(planner: RunPlanner) -> list[str]:
    trained = dict.fromkeys(group.agent for group in planner.untuned_groups)
    return [*trained, *planner.published.agents]


def planned_units(planner: RunPlanner) -> tuple[int, str]:
    """The n of the agent that will have fewest, and what it counts."""
    searches = 1 + max((search for *_, search in planner.searches), default=0)
    return (searches, "searches") if searches > 1 else (planner.experiment.most_seeds, "runs")


def claims(planner: RunPlanner) -> Iterator[str]:
    experiment, settings = planner.experiment, planner.experiment.statistics
    (n, unit), agents = planned_units(planner), planned_agents(planner)
    envs = list(dict.fromkeys(group.env for group in planner.untuned_groups))
    scales = Scales.of(envs, settings, experiment.references, normalised=False)
    is_auto, can_decide = experiment.n_fit == "auto", len(agents) > 1 and n >= FEWEST_RUNS
    if can_decide:
        yield from _tuning(planner, unit)
        yield _certainty(planner, scales, envs)
        yield (
            f"A verdict that allows for its {settings.looks} looks."
            if is_auto
            else "A verdict from one look. If you might add runs afterwards, "
            + ("use n_fit: auto." if unit == "runs" else "plan them now.")
        )
    if can_decide and scales.is_suite:
        yield _new_tasks(len(scales.references), is_auto, settings.shared_runs)
    how = "Descriptions, but no verdicts," if is_auto or n < FEWEST_RUNS else "Verdicts"
    if settings.metrics and len(agents) > 1:
        yield f"{how} on {listed(settings.metrics)}."
    if grids := grids_of(agents):
        yield f"{how} on the effects of each setting of {listed(grid.name for grid in grids)}."
    if share := settings.tail_share:
        needed = math.ceil(round(FEWEST_IN_TAIL / share, 9))
        warning = f", whose interval is unreliable under {needed:,} {unit}" * (n < needed)
        yield f"The mean of the worst {percent(share)} of runs{warning}."
    for figure in settings.reported:
        outcome = "agrees with" if figure.margin else "differs from (with no margin, never agrees)"
        outcome = "has single runs like" if figure.n == 1 else outcome
        if is_auto or n < FEWEST_RUNS:
            yield f"A description, but no verdict, of {figure.agent} against {figure.mean:g}."
        else:
            yield f"Whether {figure.agent} {outcome} the published {figure.mean:g}."


def _tuning(planner: RunPlanner, unit: str) -> Iterator[str]:
    if unit == "searches":
        yield "That an agent, tuned with this space and budget, is better."
    elif planner.objectives:
        yield (
            f"That the configuration chosen for {listed(planner.objectives)} is better or worse. "
            f"For a claim about the agent itself, add tuning: {{searches: {FEWEST_RUNS}}}."
        )


def _certainty(planner: RunPlanner, scales: Scales, envs: list[str]) -> str:
    settings, (n, unit) = scales.settings, planned_units(planner)
    tasks = list(scales.references) if scales.is_suite else envs
    ranges = [high - low for low, high in map(scales.bounds, tasks)]
    if not all(map(math.isfinite, ranges)):
        return (
            f"A winner, assuming that the runs show how often each agent fails: a failure in up to "
            f"{rate(unseen_rate(n, settings.alpha))} of {unit} can go unseen. To certify one, add "
            "statistics: {bounds: [LOWEST, HIGHEST]}."
        )
    if scales.is_suite:
        spans = zip(ranges, scales.references.values(), strict=True)
        tasks, ranges = [SUITE], [fmean(width / (high - low) for width, (low, high) in spans)]
    looks = settings.looks if planner.experiment.n_fit == "auto" else 1
    q = settings.alpha / (2 * len(planned_agents(planner)) * len(tasks) * looks)
    share = math.expm1(math.log(1 / q) / n)
    said = (
        f"A certified winner, if the gap is over {rate(share)} of the range, or more if runs vary."
    )
    if share >= 1:
        said = f"No certified winner: the widest gap takes {runs_to_certify(1, q)} {unit}."
    gaps = (scales.gap(settings.min_gap, env) for env in tasks)
    if shares := [gap / width for gap, width in zip(gaps, ranges, strict=True) if gap]:
        said += f" Certifying min_gap takes at least {runs_to_certify(min(shares), q):,} {unit}."
    return said


def _new_tasks(n_tasks: int, is_auto: bool, shared_runs: bool) -> str:
    verdict = f"A verdict on these {n_tasks} tasks"
    if is_auto or shared_runs:
        return f"{verdict}, and none on new ones."
    if n_tasks < FEWEST_RUNS:
        return f"{verdict}. One on new tasks takes {FEWEST_RUNS}."
    kind = "a provisional one" if n_tasks < SETTLED_TASKS else "one"
    return f"{verdict}, and {kind} on new ones, if these are a random sample not used for tuning."
