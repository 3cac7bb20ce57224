"""`rlverdict status`: how far each experiment has come. It changes nothing."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlverdict.cli.command import Command
from rlverdict.common.errors import UserError
from rlverdict.common.wording import clipped, counted, duration

if TYPE_CHECKING:
    from rlverdict.results.status import Status

Tally = dict[tuple[str, str], Counter[str]]

_MOST_ROWS = 40
_ENDINGS = {
    "FINISHED": "ended",
    "FAILED": "ended with an error",
    "KILLED": "was interrupted",
    "SCHEDULED": "ended with runs still to come",
    None: "was killed, and last heard of",
}


@click.command(cls=Command)
@click.argument("output_dir", default="data", type=click.Path(file_okay=False, path_type=Path))
def status(output_dir: Path) -> None:
    """Show what is finished, running, failed and left under OUTPUT_DIR (default: data)."""
    from rlverdict.results.status import read_status, status_path

    pattern = status_path(Path(), "*").as_posix()
    files = sorted(output_dir.glob(pattern), key=lambda file: file.stat().st_mtime)
    if not files:
        raise UserError(f"no experiment has begun under {output_dir}. Name its output_dir.")
    for file in files:
        if (said := read_status(file)) is None:
            click.echo(f"{file} is damaged. The next command writes it again.\n")
        else:
            click.echo("\n".join([*_lines(output_dir, file.parent.name, said), ""]))


def _lines(output_dir: Path, name: str, said: "Status") -> Iterator[str]:
    from rlverdict.results.folder import ResultFolder
    from rlverdict.results.status import STATES

    lock = ResultFolder(output_dir / "08_reporting" / name).lock_path
    is_alive, now = said.ending is None and _is_held(lock), time.time()
    tally = {(g.agent, g.env): Counter({s: getattr(g, s) for s in STATES}) for g in said.groups}
    if is_alive:
        yield f"{name}: {said.stage} has been running for {duration(now - said.started)}."
    else:
        since = duration(now - said.updated)
        yield f"{name}: {said.stage} {_ENDINGS.get(said.ending)} {since} ago."
        _bring_up_to_date(tally, said, output_dir)
    total = sum(tally.values(), Counter[str]())
    if len(tally) > _MOST_ROWS:
        by_env, tally = tally, {}
        for (agent, _), counts in by_env.items():
            tally.setdefault((agent, "all"), Counter()).update(counts)
    rows = [("agent", "env", *STATES)] + [
        (*names, *(f"{counts[state]:,}" for state in STATES))
        for names, counts in [*tally.items(), (("total", ""), total)]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if tally else ():
        cells = *map(str.ljust, row[:2], widths), *map(str.rjust, row[2:], widths[2:])
        yield "  " + "  ".join(cells)
    yield from (f"Running: {each}" for each in said.running if is_alive)
    yield from (f"Failed: {clipped(' '.join(each.split()), 200)}" for each in said.failures)
    if is_alive and total["left"] + total["running"]:
        yield _time_left(said, now)
    elif total["left"] and not is_alive:
        yield f"The same command goes on with the {counted(total['left'], 'run')} left."


def _time_left(said: "Status", now: float) -> str:
    if said.seconds_left is None:
        return "Time remaining: not known until a run has made some progress."
    scope = " for this batch of trials; more, and the final runs, follow" * said.is_tuning
    guess = ", if the agents that have not begun are as fast as the others" * said.is_guess
    left = max(said.seconds_left - (now - said.updated), 1)
    return f"Time remaining: about {duration(left)}{scope}{guess}."


def _bring_up_to_date(tally: Tally, said: "Status", output_dir: Path) -> None:
    """No command is at work, but a cluster may be."""
    from rlverdict.engine.launchers.slurm.ledger import Ledger, NoAnswer
    from rlverdict.store.records import FAILURE, MANIFEST
    from rlverdict.store.run_store import RunStore

    for counts in tally.values():
        counts["left"] += counts.pop("running")
    ledger = Ledger(output_dir)
    if said.pending:
        ledger.read()
        with suppress(FileNotFoundError, NoAnswer):  # what Slurm last said then stands
            ledger.look()
    in_slurm = {entry.folder: entry.state for entry in ledger.entries.values() if entry.state}
    root = RunStore.under(output_dir).root
    for run in said.pending:
        folder, job = root / run.folder, in_slurm.get(run.folder.rpartition("/")[0])
        if (folder / (f"evaluations/{run.scores}.json" if run.scores else MANIFEST)).exists():
            state = "finished"
        elif job:
            state = "running" if job == "RUNNING" else "left"
        else:
            state = "failed" if (folder / FAILURE).exists() else "left"
        tally[run.agent, run.env]["left"] -= 1
        tally[run.agent, run.env][state] += 1


def _is_held(lock: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock, timeout=0):
            return False
    except (Timeout, PermissionError):  # in another user's folder, its own word must do
        return True
