"""Tables of comparisons."""

from rlverdict.common.wording import listed
from rlverdict.report import scope
from rlverdict.report.tables.table import LONGEST_NAME, Table, agent_labels, estimate
from rlverdict.report.words import decimals_for, labels, p_value, with_interval
from rlverdict.stats import Analysis

_RELATIONS = {
    "better": "better than",
    "worse": "worse than",
    "undecided": "undecided against",
    "withheld": "no verdict against",
}


def pairs_table(analysis: Analysis, title: str, envs: list[str]) -> Table:
    pairs = analysis.pairs[analysis.pairs["env"].isin(envs)]
    names, tasks = agent_labels(analysis), labels(envs, LONGEST_NAME)
    rows = []
    for env, group in scope.by_env(pairs).items():
        widths = (row["high"] - row["low"] for row in group)
        decimals = decimals_for((row["difference"] for row in group), widths)
        for row in group:
            remarks = [remark for remark in ("equivalent", "provisional") if row[remark]]
            rows.append(
                [
                    *[tasks[env]] * (len(envs) > 1),
                    names[row["agent_a"]],
                    names[row["agent_b"]],
                    ", ".join([row["verdict"], *remarks]),
                    with_interval(row["difference"], row["low"], row["high"], decimals),
                    p_value(row["p_adjusted"]),
                    estimate(row, "prob_improvement", 2),
                ]
            )
    words = [*["Task"] * (len(envs) > 1), "A", "B", "A is"]
    return Table(
        title,
        [*words, "Mean of A − B", "Corrected p", "P(A beats B)"],
        rows,
        [False] * len(words) + [True] * 3,
        f"Brackets hold {scope.level(analysis)} intervals, which are not corrected for the number "
        "of comparisons. P(A beats B) is the chance that a run of A does better than a run of B; "
        "it says nothing of by how much."
        + " A withheld row describes the surviving runs only." * bool(pairs["survivors_only"].any())
        + " A p is that of the look that closed the pair, which may have seen fewer runs."
        * (analysis.sequential is not None),
    )


def standings_table(analysis: Analysis, longest_name: int = LONGEST_NAME) -> Table:
    names, standings = agent_labels(analysis, longest_name), scope.standings(analysis)
    kinds = ["better", "worse", "undecided"]
    if any(standing["withheld"] for standing in standings.values()):
        kinds.append("withheld")
    envs = scope.leading_envs(analysis)
    return Table(
        "Verdicts by agent",
        ["Agent", *(kind.capitalize() for kind in kinds)],
        [
            [names[agent], *(str(len(standings[agent][kind])) for kind in kinds)]
            for agent in standings
        ],
        [False, *[True] * len(kinds)],
        "In how many comparisons each agent got each verdict"
        f"{f', over {len(envs)} environments' if len(envs) > 1 else ''}. "
        "Undecided does not mean equal.",
    )


def standings_in_words(analysis: Analysis, short: dict[str, str]) -> list[str]:
    """A line for each agent, where the verdicts are on one environment or on a suite."""
    lines = []
    for agent, standing in scope.standings(analysis).items():
        parts = [
            f"{_RELATIONS[kind]} {listed((short[other] for other in others), 4)}"
            for kind, others in standing.items()
            if others
        ]
        lines.append(f"{short[agent]}: {'; '.join(parts)}.")
    return lines
