"""The keys of an off-policy study's recording, learning and scoring, and what each of them read.

A sweep may have thousands of configurations, so those of one entry of `agents:` share a record of
their inputs.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from rlverdict.common.files import write_whole
from rlverdict.common.names import folder_name
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.groups import groups_named
from rlverdict.engine.reasons import FORCED, have_changed
from rlverdict.engine.reuse import Reuse
from rlverdict.offpolicy import experience
from rlverdict.offpolicy.design import Design, build_learner
from rlverdict.offpolicy.work import Learn, Recording, Work
from rlverdict.store import release_1
from rlverdict.store.fingerprint import digest
from rlverdict.store.identity import Identity, registration
from rlverdict.store.inputs.values import Input
from rlverdict.store.inputs.versions import Version
from rlverdict.store.runs import RunGroup

_FORMAT = 1
"""Part of every key. Raise it when a release records, stores or scores differently."""


@dataclass
class StudyPart:
    """The recording, the scoring, or the learning of one entry of `agents:`."""

    activity: str
    identity: Identity
    version: Version
    root: Path
    is_forced: bool
    suffix: str
    """Tells its versions and generations apart; empty for the first."""
    key: str = ""
    _added: set[Input] = field(default_factory=set)

    def add(self, inputs: frozenset[Input]) -> None:
        if not inputs <= self._added:
            self.version.add(self.root, inputs)
            self._added |= inputs


class StudyKeys:
    def __init__(self, design: Design, reuse: Reuse, retrain: Collection[str] = ()) -> None:
        self._design, self._reuse = design, reuse
        self._folder = PurePosixPath("offpolicy", folder_name(design.experiment.name))
        group, depends_on = design.group, design.experiment.depends_on
        forced = {
            c.declared_as for c in groups_named(retrain, [c.group for c in design.configurations])
        }
        is_all_forced = not {"all", group.env}.isdisjoint(retrain)

        env = group.recipe.env
        env = env.model_copy(update={"depends_on": (*env.depends_on, *depends_on)})
        recorded = _FORMAT, env, registration(env), design.spec.behaviour
        scored = group.evaluation.env, registration(group.evaluation.env)
        self.recording, self.scoring = (
            self._part(activity, Identity.of(*settings, folders=group.folders), "", is_all_forced)
            for activity, settings in (("Recording", recorded), ("Scoring", scored))
        )
        firsts = {each.group.declared_as: each for each in reversed(design.configurations)}
        self._learning = {
            name: self._part(f"Training {name}", each.identity, name, name in forced)
            for name, each in firsts.items()
        }

        for part in self._parts():
            reuse.refuse_overrides(part.identity)

        self._aliases = reuse.store.root / self._folder / "adopted.json"
        is_from_release_1 = self._aliases.with_name("policies.done.npy").exists() or any(
            reuse.store.root.parent.glob(f"05_model_input/{self._folder.name}/*.done.npy")
        )
        self._seeds: list[tuple[StudyPart, frozenset[Input]]] = []
        if self._aliases.exists():
            self._old_keys = json.loads(self._aliases.read_bytes())
        else:
            self._old_keys = self._adopt(recorded, scored) if is_from_release_1 else {}
        for part in (self.recording, self.scoring):
            part.key = self._key(part.identity, part)
        self.configurations = [
            self._key(each.identity, self._learning[each.group.declared_as])
            for each in design.configurations
        ]

    def part_of(self, work: Work) -> StudyPart:
        if isinstance(work, Learn):
            return self._learning[work.group.declared_as]
        return self.recording if isinstance(work, Recording) else self.scoring

    def remarks(self) -> list[str]:
        return [
            f"{part.activity} again: {FORCED if part.is_forced else have_changed(changed)}."
            for part in self._parts()
            if ((changed := part.version.changed) and part.version.is_new) or part.is_forced
        ]

    def versions(self) -> Iterator[dict[str, str]]:
        """Each version of a library that some slice was made with."""
        for part in self._parts():
            for each in sorted(part.version.recorded(part.root), key=repr):
                if each.kind == "version" and each.digest:
                    yield {each.name: each.digest}

    def commit(self) -> None:
        for part, inputs in self._seeds:
            part.version.add(part.root, inputs)
        if not self._aliases.exists():
            write_whole(self._aliases, json.dumps(self._old_keys).encode())

    def _parts(self) -> list[StudyPart]:
        return [self.recording, *self._learning.values(), self.scoring]

    def _part(self, activity: str, identity: Identity, entry: str, is_forced: bool) -> StudyPart:
        # An entry's record must outlast changes to its grid, as its slices do.
        name = digest(str(self._folder), activity, identity.key if not entry else "")
        generation = self._reuse.generation(name, is_forced)
        place = self._folder / f"{name}-{generation}"
        version = self._reuse.version(place, self._design.group)
        suffix = "" if version.name == f"{name}-0" else version.name
        return StudyPart(activity, identity, version, self._reuse.store.root, is_forced, suffix)

    def _key(self, identity: Identity, part: StudyPart) -> str:
        if part.suffix:
            return digest(identity.key, part.suffix)
        return self._old_keys.get(identity.key, identity.key)

    def _adopt(self, recorded: Any, scored: Any) -> dict[str, str]:
        """Release 1's key for each of today's. Its slices hold only digests of them."""
        design, group, python = self._design, self._design.group, release_1.this_python()
        found = [(self.recording.identity, release_1.keys(*recorded))]
        found.append((self.scoring.identity, release_1.keys(*scored)))
        for each in design.configurations:
            settings = each.group.recipe, registration(each.group.recipe.env)
            found.append((each.identity, release_1.keys_of_configuration(*settings)))
        groups = {each.group.declared_as: each.group for each in design.configurations}
        probes: list[tuple[StudyPart, Callable[[], None]]] = [
            (self.recording, partial(self._try, group.recipe.env, None)),
            (self.scoring, partial(self._try, group.evaluation.env, None)),
            *(
                (p, partial(self._try, group.recipe.env, groups[n]))
                for n, p in self._learning.items()
            ),
        ]
        for part, probe in probes:
            inputs = self._reuse.adoption.inputs(part.version.name, part.identity, group, probe)
            self._seeds.append((part, inputs or frozenset()))
        return {now.key: old[python] for now, old in found if now.is_as_in_release_1}

    def _try(self, spec: EnvSpec, learner: RunGroup | None) -> None:
        with closing(spec.make()) as env:
            if learner is not None:
                build_learner(learner, env, 0)
            policy = experience.behaviour_policy(self._design.spec.behaviour, env)
            next(experience.stream(env, policy, 0))
