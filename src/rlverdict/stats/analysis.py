"""From a table of scores to summaries, comparisons and verdicts."""

from dataclasses import dataclass, replace

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.stats.methods import methods
from rlverdict.stats.notes import EXTENDED, notes
from rlverdict.stats.pairs import adopt, compare, pairs_frame
from rlverdict.stats.scales import References
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import SUITE, StatisticsSettings
from rlverdict.stats.study import Study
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


def analyse(
    scores: pd.DataFrame,
    settings: StatisticsSettings | None = None,
    *,
    references: References | None = None,
    normalised: bool = False,
    sequential: SequentialState | None = None,
    extended: bool = False,
    describe_only: bool = False,
) -> Analysis:
    """Summarise and compare agents, given one row for each independent run.

    Args:
        scores: Columns `agent` and `score`, and optionally `env`, `run` and `status` (`ok`,
            `failed` or `diverged`). A score that is not finite counts as diverged.
        references: Fixed `(low, high)` scores of each environment. Two or more make a suite.
        normalised: The scores are already comparable between environments.
        sequential: The design that chose the numbers of runs, and so gives the verdicts.
        extended: Runs were added to a finished study after it was seen; this is then said.
        describe_only: Compare nothing, as suits the many combinations of a sweep.
    """
    study = Study(scores, settings or StatisticsSettings(), references, normalised)
    suite = [SUITE] if study.suite else []
    samples = {
        (agent, env): study.sample(agent, env)
        for env in [*suite, *study.envs]
        for agent in study.agents
        if study.has(agent, env)
    }

    scales, looks = study.scales, 1
    if sequential is not None:
        if study.settings.paired:
            raise UserError("statistics.paired needs a fixed number of runs; give n_fit a number.")
        # The design brings its own test, and an interval after early stopping proves no margin.
        tested = study.settings.model_copy(update={"test": "welch", "margin": None})
        scales, looks = replace(scales, settings=tested), tested.looks
    family = [] if describe_only else study.pairs(study.main_envs)
    comparisons = compare(family, samples, scales, looks)
    if sequential is not None:
        adopt(comparisons, sequential)
    if suite and not describe_only:
        comparisons += compare(study.pairs(study.envs), samples, scales, looks)

    summary, pairs = summarise(list(samples.values()), study.scales), pairs_frame(comparisons)
    verdicts = [
        in_words(
            row,
            samples[row.agent_a, row.env],
            samples[row.agent_b, row.env],
            scales.settings,
            sequential,
        )
        for row in comparisons
    ]
    peeking = [EXTENDED] if extended and sequential is None else []
    return Analysis(
        summary=summary,
        pairs=pairs,
        profiles=profiles([samples[a, env] for env in suite for a in study.agents], study.settings),
        verdicts=verdicts,
        notes=[*peeking, *notes(study, summary, pairs, sequential)],
        methods=" ".join([methods(study, pairs, sequential), *peeking]),
        settings=study.settings,
        scores=study.table,
        suite_envs=[env for env in study.envs if env in study.suite],
        sequential=sequential,
    )
