"""Where in the store a run belongs, given its key and what its inputs now are."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from rlverdict.common.errors import UserError
from rlverdict.common.files import write_whole
from rlverdict.common.wording import listed
from rlverdict.engine.adoption import Adoption, Claim
from rlverdict.engine.outdated import Stage, faults_of
from rlverdict.engine.respelling import as_stored
from rlverdict.store.detaching import detached
from rlverdict.store.fingerprint import digest
from rlverdict.store.identity import Identity
from rlverdict.store.inputs import in_memory
from rlverdict.store.inputs.values import Checker, Input
from rlverdict.store.inputs.versions import Version, choose_version
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import FINAL, Run, RunGroup
from rlverdict.store.user_code import forget_edited_modules, with_packages


class Reuse:
    """One command's view of the store. It writes nothing before `commit`, so that a command can
    still be refused."""

    def __init__(self, store: RunStore) -> None:
        forget_edited_modules()
        self.store, self.adoption = store, Adoption(store.root)
        self._loaded_before = dict(sys.modules)
        self._checkers: dict[object, Checker] = {}
        self._versions: dict[PurePosixPath, Version] = {}
        self._adopted: list[Version] = []
        self._generations: dict[str, int] = {}
        self._forced: set[str] = set()
        self._compared: set[Input] = set()
        self._faults_of = cache(faults_of)

    def prepared(self, group: RunGroup, retrain: bool = False) -> RunGroup:
        """`group` with what the store and this process add to its key."""
        group = as_stored(group, self.store)
        modules = {*group.identity.stated_modules, *group.evaluation_identity.stated_modules}
        if overrides := in_memory.overrides_in(modules, self._loaded_before):
            group = replace(group, overrides=detached(overrides))
        generation = self.generation(_name_of(group), retrain)
        return replace(group, generation=generation, is_forced=retrain) if generation else group

    def refuse_overrides(self, identity: Identity) -> None:
        """For work that cannot carry values from memory to its workers."""
        if found := in_memory.overrides_in(identity.stated_modules, self._loaded_before):
            names = listed(name.replace(":", ".") for name in found)
            raise UserError(f"{names} in memory is not what its file gives. Edit the file instead.")

    def generation(self, key: str, retrain: bool = False) -> int:
        """How often the user has asked for this work to be done again, this command included."""
        if retrain and key not in self._forced:
            self._forced.add(key)
            self._generations[key] = self._stored_generation(key) + 1
        return self._generations.get(key) or self._stored_generation(key)

    def locate(self, run: Run) -> Run:
        """`run` with the versions of its training and its scores whose inputs are unchanged."""
        if run.training is not None:
            return run
        group, root, place = run.group, self.store.root, run.place
        if group.generation and run.purpose == FINAL:  # a tuned agent's, under the chosen settings
            self._generations.setdefault(_name_of(group), group.generation)
        training = self.version(
            place,
            group,
            holds_work=lambda name: self.store.holds_work(place.with_name(name)),
            from_release_1=lambda: self.adoption.of_training(run),
            stages=("train",),
        )
        base_folder = place.with_name(training.name)
        may_be_scored = not training.is_new

        def is_scored(name: str) -> bool:
            return may_be_scored and any((root / base_folder).glob(f"*/evaluations/{name}.json"))

        is_adopted = not training.name.startswith(place.name)
        scoring = self.version(
            place.with_name(f"{training.name}-{run.evaluation_key}"),
            group,
            holds_work=is_scored,
            from_release_1=lambda: self.adoption.of_scoring(run, is_scored) if is_adopted else None,
            stages=("score",),
        )
        return replace(run, training=training, scoring=scoring)

    def version(
        self,
        place: PurePosixPath,
        group: RunGroup,
        holds_work: Callable[[str], bool] = lambda name: False,
        from_release_1: Callable[[], Claim | None] = lambda: None,
        stages: Sequence[Stage] = ("train", "score"),
    ) -> Version:
        """The same answer throughout a command, whatever is edited meanwhile."""
        if place not in self._versions:
            checker = self.checker(group)

            def fault() -> str | None:
                return next(filter(None, map(self._faults_of(group).get, stages)), None)

            version = choose_version(self.store.root, place, checker, holds_work, fault)
            is_first = version.is_new and not (version.changed or version.fault)
            if not version.is_sound:
                self._adopted.append(version)
            if is_first and (claim := from_release_1()):
                if changed := checker.changed(claim.inputs):
                    version = replace(version, changed=tuple(changed))
                elif reason := fault():
                    version = replace(version, fault=reason)
                else:
                    version = replace(version, name=claim.key, inputs=claim.inputs, is_new=False)
                    self._adopted.append(version)
            self.refuse_differences(version.inputs, group)
            self._versions[place] = version
        return self._versions[place]

    def checker(self, group: RunGroup) -> Checker:
        key = group.project, group.ignore_inputs
        if key not in self._checkers:
            self._checkers[key] = Checker(*key)
        return self._checkers[key]

    def refuse_differences(self, inputs: Iterable[Input], group: RunGroup) -> None:
        """Refuse modules among these inputs that are not, in memory, what their files say."""
        if new := {each for each in inputs if each.name.endswith(".py")} - self._compared:
            self._compared |= new
            files = [path for each in new for path in group.project.paths(each)]
            stated = {*group.identity.stated_modules, *group.evaluation_identity.stated_modules}
            in_memory.refuse_differences(files, with_packages(stated), self._loaded_before)

    def commit(self) -> None:
        self.adoption.commit()
        while self._adopted:
            self._adopted.pop().add(self.store.root, ())
        for key, generation in self._generations.items():
            if generation > self._stored_generation(key):
                write_whole(self._generation_file(key), json.dumps(generation).encode())

    def _stored_generation(self, key: str) -> int:
        file = self._generation_file(key)
        return int(file.read_bytes()) if file.exists() else 0

    def _generation_file(self, key: str) -> Path:
        return self.store.root / "retrained" / f"{key}.json"


def _name_of(group: RunGroup) -> str:
    return digest(group.agent, group.task, group.seed, group.identity.key)
