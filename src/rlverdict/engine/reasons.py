"""Why runs that were trained before must be trained or scored again."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted, listed
from rlverdict.store.fingerprint import to_json
from rlverdict.store.records import MANIFEST, Manifest, read_record
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import FINAL, Run

FORCED = "retrain asks for it"
_MOST_REASONS = 3


class NotFitted(UserError):
    """A run would have to be trained by a command that promised not to."""

    cure = "Run the fit or compare pipeline first."


def refuse_training(untrained: list[Run], store: RunStore, cure: str = NotFitted.cure) -> None:
    if untrained:
        more = f" and {counted(len(untrained) - 1, 'more run')} are" if untrained[1:] else " is"
        reasons = list(reasons_by_agent(untrained, store).values())
        because = f" ({reasons[0][0]})" if reasons else ""
        raise NotFitted(f"{untrained[0]}{more} not fitted with these settings{because}. {cure}")


def explanations(untrained: list[Run], unscored: list[Run], store: RunStore) -> Iterator[str]:
    """A sentence for each agent whose stored work is done again."""
    for agent, reasons in reasons_by_agent(untrained, store).items():
        distinct = list(dict.fromkeys(reasons))[:_MOST_REASONS]
        yield f"Redoing {counted(len(reasons), 'run')} of {agent}: {'; '.join(distinct)}."
    changed: dict[str, set[str]] = defaultdict(set)
    faults: dict[str, str | None] = {}
    for run in (run for run in unscored if run.purpose == FINAL and run.scoring):
        assert run.scoring
        changed[run.group.declared_as].update(run.scoring.changed)
        faults[run.group.declared_as] = run.scoring.fault or faults.get(run.group.declared_as)
    for agent, names in changed.items():
        if reason := have_changed(names) if names else faults[agent]:
            yield f"Scoring {agent} again: {reason}."


def have_changed(names: Iterable[str]) -> str:
    names = sorted(set(names))
    return f"{listed(names, 4)} {'have' if names[1:] else 'has'} changed"


def reasons_by_agent(runs: Sequence[Run], store: RunStore) -> dict[str, list[str]]:
    """A reason for each of these runs that has one. New runs and interrupted ones have none."""

    @cache  # or many runs would each list all the others
    def base_folders(group_folder: PurePosixPath) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for base_folder in (store.root / group_folder).glob("*-*"):
            found[base_folder.name.partition("-")[0]].append(base_folder)
        return found

    def reason(run: Run) -> str | None:
        if run.purpose != FINAL or store.holds_work(run.base_folder):
            return store.shortfall(run)
        if run.training and run.training.fault:
            return run.training.fault
        if run.training and run.training.changed:
            return have_changed(run.training.changed)
        earlier = base_folders(run.base_folder.parent).get(str(run.index), [])
        return FORCED if run.group.is_forced and earlier else _change_since(earlier, run)

    found = defaultdict(list)
    for run in runs:
        if why := reason(run):
            found[run.group.declared_as].append(why)
    return found


def _change_since(base_folders: list[Path], run: Run) -> str | None:
    """Since the latest stored run with this seed; one with the same settings, if there is any."""
    paths = [path for base_folder in base_folders for path in base_folder.glob(f"*/{MANIFEST}")]
    paths.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    manifests = [m for path in paths if (m := read_record(Manifest, path)) and m.seed == run.seed]
    if not manifests:
        return None
    recipe, sources = to_json(run.group.recipe), run.group.identity.sources
    manifest = min(manifests, key=lambda each: any(_differences(each.recipe, recipe)))
    changed = list(_differences(manifest.recipe, recipe))
    if "rlverdict" not in manifest.sources:  # release 1's digests are of another kind
        changed += _differences(manifest.sources, sources)
    return have_changed(changed or ["its code or an object in its settings"])


def _differences(was: Any, now: Any, key: tuple[str, ...] = ()) -> Iterator[str]:
    is_argument = len(key) > 1 and key[-2].endswith(("_kwargs", "params"))
    if isinstance(was, dict) and isinstance(now, dict) and not is_argument:
        for name in was | now:
            yield from _differences(was.get(name), now.get(name), (*key, name))
    elif json.dumps(was) != json.dumps(now) and (was or now or is_argument):
        yield ".".join(key)
