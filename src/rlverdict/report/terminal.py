"""What a run ends by printing. Users' text goes in as `Text`, so it is never read as markup."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from rlverdict.common.wording import counted
from rlverdict.report import scope
from rlverdict.report.featured import FEATURED
from rlverdict.report.notes import notes
from rlverdict.report.tables.failures import examples
from rlverdict.report.tables.pairs import RELATIONS, reach, standings_in_words, standings_table
from rlverdict.report.tables.scores import summary_table
from rlverdict.report.tables.table import Table
from rlverdict.report.tables.tuning import held_out
from rlverdict.report.words import abbreviator, labels, number, p_value, shorten
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.settings import SUITE

_LONGEST_NAME = 40
_MOST_ENVS, _MOST_FAILURES, _MOST_SWEEPS, _MOST_NOTES = 3, 5, 4, 8
_MOST_LINES_OF_SCORES, _MOST_CLAIMS = 25, 4
_PLAIN_SIGNS = {
    "×": "x",
    "−": "-",
    "–": "-",
    "…": "...",
    "≥": ">=",
    "±": "+/-",
    "†": "+",
    "∞": "inf",
}


def print_summary(console: Console, result: Result, analysis: Analysis) -> None:
    """Print the scores, verdicts, failures and notes, in a bounded number of lines."""
    envs = scope.leading_envs(analysis)
    short = labels(scope.agents(analysis), _LONGEST_NAME) | labels(envs, _LONGEST_NAME)
    rows = FEATURED if scope.is_crowded(analysis) else len(scope.agents(analysis))
    shown = envs[: min(max(_MOST_LINES_OF_SCORES // (rows + 1), 1), _MOST_ENVS)]
    tables = [summary_table(analysis, env, _LONGEST_NAME, brief=True) for env in shown]
    for table in tables:
        _print_table(console, table, rows)
    _print_captions(console, tables)
    _print_rest(console, len(envs) - len(shown), "more environment")

    best = list(_best_combinations(result, analysis))
    _print_verdicts(console, analysis, short, rows, has_sweeps=bool(best))
    for title, lines in _further(analysis).items():
        shown_lines = list(map(abbreviator(short), lines))
        _print_list(console, Text(title, "bold"), shown_lines, _MOST_CLAIMS, "more line")
    _print_list(console, Text("Sweeps", "bold"), best, _MOST_SWEEPS, "more line")

    failures = list(_failures(result, analysis))
    _print_list(console, Text("Failed runs", "bold red"), failures, _MOST_FAILURES, "more failure")
    remarks = list(map(abbreviator(short), notes(result.metadata, analysis)))
    _print_list(console, Text("Notes", "bold yellow"), remarks, _MOST_NOTES, "more note")


def _print_verdicts(
    console: Console, analysis: Analysis, short: dict[str, str], rows: int, has_sweeps: bool
) -> None:
    verdicts, abbreviated = scope.leading_verdicts(analysis), abbreviator(short)
    if len(verdicts) <= scope.MOST_VERDICTS:
        for verdict in verdicts:
            headline = abbreviated(scope.headline(analysis, verdict))
            console.line()
            console.print(
                _text(console, headline, "bold red" if verdict.verdict == "withheld" else "bold")
            )
            _print_indented(console, abbreviated(verdict.detail), "  ")
        return
    if has_sweeps or len(scope.leading_envs(analysis)) > 1:  # lists of names would be unreadable
        standings = standings_table(analysis, _LONGEST_NAME)
        _print_table(console, standings, rows)
        _print_captions(console, [standings])
    else:
        lines = standings_in_words(analysis, short)
        _print_list(console, Text("Verdicts", "bold"), lines, rows, "more agent")
    if words := reach(analysis):
        _print_indented(console, abbreviated(words), "")
    console.print(Text("pairs.csv has every comparison.", "dim"))


def _further(analysis: Analysis) -> dict[str, list[str]]:
    """A line for each further claim. Those that are decided come first."""

    def where(row: dict[Any, Any]) -> str:
        if analysis.suite_envs and row["env"] == SUITE:
            return " on these tasks"
        return f" on {row['env']}" * (len(scope.envs(analysis)) > 1)

    def p(row: dict[Any, Any]) -> str:
        named = {"p_adjusted": "corrected p", "p_all": "over all scores"}
        known = (key for key in named if not math.isnan(row.get(key, math.nan)))
        return "".join(f"; {named[key]} {p_value(row[key])}" for key in known)

    def decided_first(rows: Iterable[dict[Any, Any]]) -> list[dict[Any, Any]]:
        return sorted(rows, key=lambda row: row["verdict"] == "undecided")

    metrics = chain(*scope.by_metric(analysis, analysis.metric_pairs).values())
    return {
        "Metrics": [
            f"{row['metric']}{where(row)}: {row['agent_a']} is {RELATIONS[row['verdict']]} "
            f"{row['agent_b']} (gap {number(row['difference'])}{p(row)})."
            for row in decided_first(metrics)
        ],
        "Effects": [
            f"{row['agent']}{where(row)}, {row['term']} {row['levels']}: {row['verdict']} "
            f"(effect {number(row['estimate'])}{p(row)})."
            for row in decided_first(scope.leading(analysis, analysis.effects))
        ],
        "Published figures": [
            f"{row['agent']}{where(row)}, {number(row['our_mean'])} against {number(row['mean'])}"
            f"{f' in {source}' if (source := row['source']) else ''}: {row['outcome']}."
            for row in analysis.reproduction.to_dict("records")
        ],
    }


def _best_combinations(result: Result, analysis: Analysis) -> Iterator[str]:
    for sweep, env, _, chosen, score, n, _ in held_out(result, analysis).rows:
        yield (
            f"On half of the runs, the best of {sweep} on {env} is {chosen}. Held-out score: "
            f"{score}, n = {n}."
        )


def _failures(result: Result, analysis: Analysis) -> Iterator[str]:
    recorded = {(each.agent, each.env, each.run): each for each in result.metadata.failures}
    failed = analysis.scores[analysis.scores["status"] != "ok"]
    runs = [tuple(row) for row in failed[["agent", "env", "run", "status"]].to_numpy()]

    def message(run: tuple[Any, ...]) -> str:
        return recorded[run[:3]].message if run[:3] in recorded else str(run[3])

    for (agent, env, run, status), others in examples(runs, message, _MOST_FAILURES):
        line = (
            f"{shorten(agent, _LONGEST_NAME)} on {shorten(env, _LONGEST_NAME)}, run {run} {status}"
        )
        if failure := recorded.get((agent, env, run)):
            line += f" at step {failure.step:,} (seed {failure.seed}): "
            line += shorten(failure.message, 300)
        yield line + f" (and {counted(others, 'more run')} like it)" * bool(others)


def _print_table(console: Console, table: Table, most: int) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, numeric in zip(table.header, table.numeric, strict=True):
        drawn.add_column(
            _text(console, heading),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric and console.width >= 72,
        )
    for row in table.rows[:most]:
        drawn.add_row(*(_text(console, cell) for cell in row))
    console.line()
    console.print(_text(console, table.title, "bold"))
    console.print(drawn)
    _print_rest(console, len(table.rows) - most, "more agent")


def _print_captions(console: Console, tables: list[Table]) -> None:
    sentences = [part for table in tables for part in table.caption.removesuffix(".").split(". ")]
    _print_indented(console, ". ".join(dict.fromkeys(sentences)) + ".", "", "dim")


def _print_list(console: Console, title: Text, items: list[str], most: int, noun: str) -> None:
    if not items:
        return
    console.line()
    console.print(title)
    for item in items[:most]:
        _print_indented(console, shorten(item, 600), "- ")
    _print_rest(console, len(items) - most, noun)


def _print_indented(console: Console, text: str, lead: str, style: str = "") -> None:
    for line in _text(console, text).wrap(
        console, max(console.width - len(lead), 10), overflow="fold"
    ):
        console.print(Text(lead + line.plain.rstrip(), style))
        lead = " " * len(lead)


def _print_rest(console: Console, left_out: int, noun: str) -> None:
    if left_out > 0:
        console.print(Text(f"See the report for {counted(left_out, noun)}.", "dim"))


def _text(console: Console, text: str, style: str = "") -> Text:
    """Only what the console can encode: redirected output on Windows is not Unicode."""
    if not console.encoding.startswith("utf"):
        plain = text.translate(str.maketrans(_PLAIN_SIGNS))
        text = plain.encode(console.encoding, "replace").decode(console.encoding)
    return Text(text, style)
