"""What every manifest says about which run it is, and about what made it."""

from typing import Any

from rlverdict.results.provenance import versions_in_use
from rlverdict.store.hardware import hardware
from rlverdict.store.runs import Run


def origin_of(run: Run) -> dict[str, Any]:
    return {
        "agent": run.group.agent,
        "env": run.group.task,
        "run": run.index,
        "purpose": run.purpose,
        "seed": run.seed,
        "until": run.until,
        "versions": versions_in_use(),
        "sources": run.group.identity.sources,
        "hardware": hardware(),
    }
