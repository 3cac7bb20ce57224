"""Trying a script out before any training."""

import tempfile
import time
from pathlib import Path

from rlverdict.common.errors import UserError, under_key
from rlverdict.config.command import check_placeholders, placeholders
from rlverdict.engine.scripts import scoring
from rlverdict.engine.scripts.invocation import invocation_of
from rlverdict.engine.scripts.job import play
from rlverdict.engine.scripts.process import OUTPUT, end_of_output
from rlverdict.store.runs import RunGroup

# More than one rollout of the usual 2,048 steps, without which many scripts train on nothing.
_SMALL_BUDGET = {"steps": 5000, "episodes": 10}
_MOST_SECONDS = 60


class _TooSlow(Exception):
    pass


def cautions_about(group: RunGroup) -> list[str]:
    """Refuses a command that could not start, without starting it."""
    assert group.recipe.script is not None
    command = group.recipe.script.command
    with under_key("command"):
        check_placeholders(command, group.recipe.init_kwargs)
    invocation_of(group.run(0), group.project.root, Path(), 1)
    wanted = {
        "seed": "its runs may all be alike",
        "env": "it may train on another task",
    }
    if group.budget:
        wanted[group.budget.unit] = "it may not keep to the budget"
    used = placeholders(command)
    return [
        f"its command has no {{{k}}}, so {risk}." for k, risk in wanted.items() if k not in used
    ]


def try_briefly(group: RunGroup) -> tuple[float | None, str]:
    """Run it on a small budget. Gives the seconds that a whole run may take, and what was read."""
    budget, began, first_logged = group.budget, time.monotonic(), list[float]()
    amount = min(budget.amount, _SMALL_BUDGET[budget.unit]) if budget else 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        out = Path(scratch) / "out"

        def meanwhile() -> None:
            if not first_logged and any(path.name != OUTPUT for path in out.iterdir()):
                first_logged.append(time.monotonic() - began)
            if time.monotonic() - began > _MOST_SECONDS:
                raise _TooSlow

        invocation = invocation_of(group.run(0, purpose="check"), group.project.root, out, amount)
        try:
            play(invocation, out, Path(scratch) / "files", meanwhile)
        except _TooSlow:
            return None, f"it was still running after {_MOST_SECONDS} s, so its log was not read."
        seconds = time.monotonic() - began
        try:
            log = scoring.read_log(out, group.evaluation.logs)
        except UserError as error:
            small = f"with a budget of {amount:,} {budget.unit}, " if budget else ""
            raise UserError(f"{small}{error}\n{end_of_output(out)}") from None
    starting = first_logged[0] if first_logged else 0
    scale = budget.amount / amount if budget else 1
    return starting + (seconds - starting) * scale, f"its score will be {log.description}."
