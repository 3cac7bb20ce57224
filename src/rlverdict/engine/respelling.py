"""`gamma: "0.98"` and `gamma: 0.98` are one setting, if the agent's `Settings` give it a type.

Finding that out imports the agent, and perhaps torch. So keys hold settings as they are written,
and settings that no stored run has take the spelling of a stored run that means the same.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlverdict.engine import building
from rlverdict.store.fingerprint import (
    KeyFingerprint,
    from_json,
    holds_live_objects,
    to_json,
)
from rlverdict.store.records import MANIFEST, Manifest, read_record
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import RunGroup


def as_stored(group: RunGroup, store: RunStore) -> RunGroup:
    given, run = group.recipe.init_kwargs, group.run(0)
    if not given or holds_live_objects(to_json(given)) or (store.root / run.place).exists():
        return group
    paths = sorted((store.root / run.place.parent).glob(f"0-*/*/{MANIFEST}"))
    manifests = filter(None, (read_record(Manifest, path) for path in paths))
    stored = [from_json(m.recipe["init_kwargs"]) for m in manifests if m.seed == run.seed]
    # A tuned agent's runs have further arguments.
    if not stored or any(_spelling(given).items() <= _spelling(s).items() for s in stored):
        return group
    try:
        wanted = _meanings(group, given)
        for arguments in stored:
            found = _meanings(group, arguments)
            if all(name in found and found[name][1] == own[1] for name, own in wanted.items()):
                same = {found[name][0]: arguments[found[name][0]] for name in wanted}
                return replace(group, recipe=group.recipe.model_copy(update={"init_kwargs": same}))
    except ValueError:  # the preflight names the mistake
        pass
    return group


def _spelling(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: json.dumps(KeyFingerprint().of(value)) for name, value in arguments.items()}


def _meanings(group: RunGroup, arguments: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """By each argument's proper name: its name as written, and what its value comes to."""
    cls = building.agent_class_of(group.recipe)
    untyped, typed = building.constructor_parameters(cls)
    settings = {k: v for k, v in arguments.items() if k in typed and k not in untyped}
    names = {key: cls.Settings.other_spellings.get(key, key) for key in settings}
    parsed = cls.Settings.parse(settings)
    values = _spelling({**arguments, **{key: getattr(parsed, names[key]) for key in settings}})
    return {names.get(key, key): (key, value) for key, value in values.items()}
