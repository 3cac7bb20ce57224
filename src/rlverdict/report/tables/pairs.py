"""Tables of comparisons."""

from dataclasses import replace
from typing import Any

from rlverdict.common.wording import listed
from rlverdict.report import scope
from rlverdict.report.tables.table import LONGEST_NAME, Table, agent_labels, estimate
from rlverdict.report.words import decimals_for, labels, p_value, with_interval
from rlverdict.stats import Analysis

_REMARKS = ("certified", "equivalent", "provisional")
RELATIONS = {
    "better": "better than",
    "worse": "worse than",
    "undecided": "undecided against",
    "withheld": "without a verdict against",
}


def pairs_table(analysis: Analysis, title: str, envs: list[str]) -> Table:
    rows = analysis.pairs[analysis.pairs["env"].isin(envs)].to_dict("records")
    table = comparisons(analysis, title, rows)
    caption = (
        f"{table.caption} P(A beats B) is the chance that a run of A does better than a run of B; "
        "it says nothing of by how much."
        + " A withheld row describes the surviving runs only."
        * any(row["survivors_only"] for row in rows)
        + " A p is that of the look that closed the pair, which may have seen fewer runs."
        * (analysis.sequential is not None)
    )
    return replace(table, caption=caption)


def comparisons(analysis: Analysis, title: str, pairs: list[dict[Any, Any]]) -> Table:
    """For rows of the main score's pairs, or of one metric's."""
    names, tasks = agent_labels(analysis), labels((row["env"] for row in pairs), LONGEST_NAME)
    decimals = {}
    for env in tasks:
        group = [row for row in pairs if row["env"] == env]
        widths = (row["high"] - row["low"] for row in group)
        decimals[env] = decimals_for((row["difference"] for row in group), widths)
    caption = (
        f"Brackets hold {scope.level(analysis)} intervals, which are not corrected for the number "
        "of comparisons."
    )
    p_values = {"p_adjusted": "Corrected p"}
    if analysis.sequential is None and any(row["looks_taken"] > 1 for row in pairs):
        p_values["p_looks"] = "p over looks"
        caption += " The p over looks also allows for every earlier look at these runs."
    if analysis.sequential is None and analysis.settings.metrics:
        p_values["p_all"] = "p over scores"
        caption += " To claim that an agent is better on something, use the p over scores."
    rows = [
        [
            *[tasks[row["env"]]] * (len(tasks) > 1),
            names[row["agent_a"]],
            names[row["agent_b"]],
            ", ".join([row["verdict"], *(remark for remark in _REMARKS if row[remark] is True)]),
            with_interval(row["difference"], row["low"], row["high"], decimals[row["env"]]),
            *(p_value(row[column]) for column in p_values),
            estimate(row, "prob_improvement", 2),
        ]
        for row in pairs
    ]
    words = [*["Task"] * (len(tasks) > 1), "A", "B", "A is"]
    numbers = ["Mean of A − B", *p_values.values(), "P(A beats B)"]
    numeric = [False] * len(words) + [True] * len(numbers)
    return Table(title, [*words, *numbers], rows, numeric, caption)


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
            f"{RELATIONS[kind]} {listed((short[other] for other in others), 4)}"
            for kind, others in standing.items()
            if others
        ]
        lines.append(f"{short[agent]}: {'; '.join(parts)}.")
    return lines


def reach(analysis: Analysis) -> str:
    """What the standings are about, which the sentence of a single verdict says itself."""
    searches = analysis.summary.groupby("agent", sort=False)["searches"].max().dropna()
    sentences = ["These verdicts hold on these tasks."] * bool(analysis.suite_envs)
    if len(once := searches.index[searches == 1]):
        sentences.append(f"For {listed(once, 4)}, they are about the configuration chosen.")
    if len(several := searches.index[searches > 1]):
        sentences.append(f"They are about {listed(several, 4)}, tuned with this space and budget.")
    return " ".join(sentences)
