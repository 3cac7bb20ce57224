"""From a table of scores to summaries, comparisons and verdicts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.stats import grids
from rlverdict.stats.certified import certify
from rlverdict.stats.intervals import Interval
from rlverdict.stats.methods import methods
from rlverdict.stats.metrics import Measured, measured
from rlverdict.stats.new_tasks import add_new_tasks
from rlverdict.stats.notes import EXTENDED, notes
from rlverdict.stats.pairs import Tested, adopt, decide, look_factor, pairs_frame, tested
from rlverdict.stats.reproduction import reproduction
from rlverdict.stats.sample import Sample
from rlverdict.stats.scales import References
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import SUITE, StatisticsSettings
from rlverdict.stats.significance import fisher_p, holm, p_value
from rlverdict.stats.study import Pair, Study, Withholding
from rlverdict.stats.summary import profiles, summarise
from rlverdict.stats.verdicts import Verdict, in_words


@dataclass(frozen=True, eq=False)
class Analysis:
    """What `analyse` found. In every table and list, the suite comes before its tasks."""

    summary: pd.DataFrame
    """One row for each agent and environment."""
    pairs: pd.DataFrame
    """One row for each comparison."""
    profiles: pd.DataFrame
    """`agent, threshold, fraction, low, high`; empty without a suite."""
    verdicts: list[Verdict]
    """The rows of `pairs`, in words."""
    notes: list[str]
    methods: str
    settings: StatisticsSettings
    scores: pd.DataFrame
    """`agent, env, run, status, score, normalised`, with the floor applied."""
    suite_envs: list[str]
    """The environments that the suite combines; empty without one."""
    sequential: SequentialState | None = None
    metric_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    """With `metric_summary` and `metric_pairs`: as for the main score, with a column `metric`."""
    metric_summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    metric_pairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The main effects and interactions of each grid."""
    sensitivity: pd.DataFrame = field(default_factory=pd.DataFrame)
    """What choosing among a grid's combinations gains."""
    reproduction: pd.DataFrame = field(default_factory=pd.DataFrame)
    """One row for each published figure in `reported`."""
    scored_at: int | None = None
    """The point in the budget that the scores are from, if that is not its end."""


def analyse(
    scores: pd.DataFrame,
    settings: StatisticsSettings | None = None,
    *,
    references: References | None = None,
    normalised: bool = False,
    sequential: SequentialState | None = None,
    extended: bool = False,
    describe_only: bool = False,
    withheld: Withholding = (),
    evaluations: pd.DataFrame | None = None,
    looks_taken: int = 1,
) -> Analysis:
    """Summarise and compare agents, given one row for each independent run.

    Args:
        scores: Columns `agent` and `score`, and optionally `env`, `run`, `status` (`ok`, `failed`
            or `diverged`) and `search`. A score that is not finite counts as diverged. Agents
            with names like `ppo[gamma=0.9, k_epochs=5]` form a grid.
        references: Fixed `(low, high)` scores of each environment. Two or more make a suite.
        normalised: The scores are already comparable between environments.
        sequential: The design that chose the numbers of runs, and so gives the verdicts.
        extended: Runs were added to a finished study after it was seen; this is then said.
        describe_only: Compare nothing, as suits the many combinations of a sweep.
        withheld: `(env, agents, reason)` for each pair, or single agent, that must get no verdict.
        evaluations: For the metrics: `agent, env, run, step, return` and values from `info`, with
            a row for each evaluation or each of its episodes.
        looks_taken: At how many sizes this study has been analysed, the present one included.
    """
    if not (looks_taken >= 1 and looks_taken % 1 == 0):
        raise UserError(f"looks_taken should be a whole number from 1, not {looks_taken}.")
    study = Study(scores, settings or StatisticsSettings(), references, normalised, withheld)
    return analyse_study(
        study, evaluations, sequential, lambda pair: int(looks_taken), extended, describe_only
    )


def analyse_study(
    study: Study,
    evaluations: pd.DataFrame | None = None,
    sequential: SequentialState | None = None,
    looks_taken: Callable[[Pair], int] = lambda pair: 1,
    extended: bool = False,
    describe_only: bool = False,
) -> Analysis:
    """As `analyse`, where each pair has its own number of looks."""
    if sequential is not None and study.settings.paired:
        raise UserError("statistics.paired needs a fixed number of runs; give n_fit a number.")
    if describe_only:
        study.couples = []
    metrics = [] if describe_only else list(measured(study, evaluations))
    main, further, bounds = judge(study, metrics, sequential, looks_taken)

    summary, pairs = summarise(study, bounds), pairs_frame([each.row for each in main])
    tables = _metric_tables(metrics, further, bounds)
    if not describe_only:
        tables["effects"] = grids.effects(study, is_descriptive=sequential is not None)
        tables["sensitivity"] = grids.sensitivity(study)
        tables["reproduction"] = reproduction(study, is_descriptive=sequential is not None)
    looked_again = sequential is None and any(each.row.looks_taken > 1 for each in main)
    peeking = [EXTENDED] if extended or looked_again else []
    settings = _as_tested(study, sequential)
    on_suite = [study.samples[agent, SUITE] for agent in study.agents if study.suite]
    return Analysis(
        summary=summary,
        pairs=pairs,
        profiles=profiles(on_suite, study.settings),
        verdicts=[in_words(row, a, b, settings, sequential) for row, a, b, _ in main],
        notes=[*peeking, *notes(study, summary, pairs, sequential, metrics)],
        methods=" ".join([methods(study, pairs, sequential, tables), *peeking]),
        settings=study.settings,
        scores=study.table,
        suite_envs=[env for env in study.envs if env in study.suite],
        sequential=sequential,
        scored_at=study.scored_at,
        **tables,
    )


def judge(
    study: Study,
    metrics: Sequence[Measured] = (),
    sequential: SequentialState | None = None,
    looks_taken: Callable[[Pair], int] = lambda pair: 1,
) -> tuple[list[Tested], list[Tested], dict[Sample, Interval]]:
    """The comparisons of the main score and those of the metrics, and the certified bounds.

    Each has two families: the rows of the suite, and those of all the tasks.
    """
    looks = None if sequential is None else study.settings.looks
    scales = replace(study.scales, settings=_as_tested(study, sequential))
    all_main, all_further = [], []
    bounds: dict[Sample, Interval] = {}
    for on_suite in (True, False):
        main = tested(study, _envs(study, on_suite), scales)
        decide(main, looks or 1, scales.settings.test)
        if sequential is not None and on_suite == bool(study.suite):
            adopt([each.row for each in main], sequential)
        further = []
        for own, metric in metrics:
            test = p_value if metric.below is None else fisher_p
            further += tested(own, _envs(own, on_suite), own.scales, test)
        for row, *_ in further if looks else ():  # the stopping was not meant for these
            row.p = math.nan
        decide(further)
        both = [each.row for each in (*main, *further)]
        for row, p_all in zip(both, holm([row.p for row in both]).tolist(), strict=True):
            row.looks_taken = looks_taken((row.agent_a, row.agent_b, row.env))
            if not looks:
                row.p_all = p_all
                row.p_looks = min(row.p_adjusted * look_factor(row.looks_taken), 1)
        for family, studies in ((main, [study]), (further, [each.study for each in metrics])):
            if on_suite:
                add_new_tasks(family, is_descriptive=bool(looks))
            cells = [
                (own, sample)
                for own in studies
                for (_, env), sample in own.samples.items()
                if own.scales.combines(env) == on_suite
            ]
            bounds |= certify(cells, family, looks)
        all_main += main
        all_further += further
    return all_main, all_further, bounds


def _envs(study: Study, on_suite: bool) -> list[str]:
    return [SUITE] * bool(study.suite) if on_suite else study.envs


def _as_tested(study: Study, sequential: SequentialState | None) -> StatisticsSettings:
    """A sequential design brings its own test, and an interval after it proves no margin."""
    update = {} if sequential is None else {"test": "welch", "margin": None}
    return study.settings.model_copy(update=update)


def _metric_tables(
    metrics: Sequence[Measured], further: Sequence[Tested], bounds: dict[Sample, Interval]
) -> dict[str, pd.DataFrame]:
    def stacked(table_of: Callable[[Study], pd.DataFrame]) -> pd.DataFrame:
        parts = {study.metric: table_of(study) for study, _ in metrics}
        return pd.concat(parts, names=["metric"]).reset_index("metric").reset_index(drop=True)

    if not metrics:
        return {}
    return {
        "metric_scores": stacked(lambda study: study.table),
        "metric_summary": stacked(lambda study: summarise(study, bounds)),
        "metric_pairs": stacked(
            lambda study: pairs_frame([each.row for each in further if each.study is study])
        ),
    }
