"""Taking over work that release 1 stored, under its old keys and in place.

It has no record of its inputs. So one is taken when it is first met, by building its agent and
environment, and is enforced from then on.
"""

import ast
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlverdict.engine import building, interfaces
from rlverdict.engine.jobs import rollouts
from rlverdict.results.metadata import Record
from rlverdict.store import release_1
from rlverdict.store.code_digest import Sources
from rlverdict.store.fingerprint import KeyFingerprint, digest, to_json
from rlverdict.store.identity import Identity, registration
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.inputs.values import Input, file_digest, variable_digest
from rlverdict.store.records import MANIFEST, Manifest, read_record, write_record
from rlverdict.store.runs import Run, RunGroup

REMARK = (
    "Reusing work that an earlier release stored. It did not record which files and variables a "
    "run read, so changes made before now are unknown; if there were any, add retrain=all."
)


class Claim(NamedTuple):
    key: str
    """The name that release 1 gave the work."""
    inputs: frozenset[Input]


class _Snapshot(Record):
    owner: str
    """Today's key. Release 1 gave one key to settings that differ in the order of a mapping."""
    inputs: list[Input]


class Adoption:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._keys: dict[str, list[str]] = {}
        self._snapshots: dict[str, _Snapshot] = {}
        self._unsaved: list[str] = []

    @property
    def is_news(self) -> bool:
        """Whether `commit` will adopt work for the first time."""
        return bool(self._unsaved)

    def of_training(self, run: Run) -> Claim | None:
        group, folder = run.group, self._root / run.place.parent
        for key in self.training_keys(group) if folder.is_dir() else ():
            base_folder = folder / f"{run.index}-{digest(key, run.seed)}"
            if not base_folder.is_dir():
                continue
            manifests = {p: read_record(Manifest, p) for p in base_folder.glob(f"*/{MANIFEST}")}
            if not all(_is_in_same_order(m.recipe, group) for m in manifests.values() if m):
                continue
            began = [path.stat().st_mtime - m.seconds for path, m in manifests.items() if m]
            inputs = self.training_inputs(key, group, min(began, default=0))
            return None if inputs is None else Claim(base_folder.name, inputs)
        return None

    def of_scoring(self, run: Run, is_scored: Callable[[str], bool]) -> Claim | None:
        for key in self.scoring_keys(run.group):
            if is_scored(name := digest(key, run.points)):
                inputs = self.scoring_inputs(key, run.group)
                return None if inputs is None else Claim(name, inputs)
        return None

    def training_keys(self, group: RunGroup) -> list[str]:
        if group.generation or not group.is_built_here:
            return []
        return self.keys(group.identity, group.recipe, registration(group.recipe.env))

    def scoring_keys(self, group: RunGroup) -> list[str]:
        scoring = group.evaluation
        if not group.is_built_here:
            return []
        return self.keys(group.evaluation_identity, scoring, registration(scoring.env))

    def keys(self, identity: Identity, *settings: Any) -> list[str]:
        if identity.key not in self._keys:
            self._keys[identity.key] = release_1.keys(*settings) * identity.is_as_in_release_1
        return self._keys[identity.key]

    def training_inputs(
        self, key: str, group: RunGroup, began: float = 0
    ) -> frozenset[Input] | None:
        return self.inputs(key, group.identity, group, lambda: _try_agent(group), began)

    def scoring_inputs(self, key: str, group: RunGroup) -> frozenset[Input] | None:
        return self.inputs(key, group.evaluation_identity, group, lambda: _try_evaluation(group))

    def inputs(
        self,
        key: str,
        identity: Identity,
        group: RunGroup,
        probe: Callable[[], Any],
        began: float = 0,
    ) -> frozenset[Input] | None:
        """What `probe` used when `key` was first adopted. None if other settings adopted it."""
        snapshot = self._snapshots.get(key) or read_record(_Snapshot, self._path(key))
        if snapshot is None:
            with (
                recording(group.project, identity, store=self._root) as recorder,
                interfaces.quietly(),
            ):
                with suppress(Exception):  # stored runs need no simulator on this machine
                    probe()
                for read in _written_in_source(identity, began):
                    recorder.named.setdefault(*read)
                found = sorted(recorder.inputs(), key=repr)
            snapshot = _Snapshot(owner=identity.key, inputs=found)
            self._unsaved.append(key)
        self._snapshots[key] = snapshot
        return frozenset(snapshot.inputs) if snapshot.owner == identity.key else None

    def commit(self) -> None:
        while self._unsaved:
            write_record(self._path(key := self._unsaved.pop()), self._snapshots[key])

    def _path(self, key: str) -> Path:
        return self._root / "adopted" / f"{key}.json"


def _is_in_same_order(stored: dict[str, Any], group: RunGroup) -> bool:
    def orders(recipe: Any) -> str:
        envs = [recipe["env"], *recipe["env"]["wrappers"]]
        arguments = [recipe["init_kwargs"], recipe["fit_kwargs"], *(e["params"] for e in envs)]
        return json.dumps([KeyFingerprint().of(dict(sorted(a.items()))) for a in arguments])

    return orders(stored) == orders(to_json(group.recipe))


def try_out(*groups: RunGroup) -> None:
    for group in groups:
        _try_agent(group)
        _try_evaluation(group)


def _try_evaluation(group: RunGroup) -> None:
    with closing(group.evaluation.env.make()) as env:
        interfaces.check_environment(env)


def _try_agent(group: RunGroup) -> None:
    with closing(building.build_agent(group.recipe, 0, group.budget)) as agent:
        env = agent.envs[0].env
        interfaces.check_environment(env)
        rollouts.policy_of(agent, group.evaluation.policy_kwargs)(env.reset(seed=0)[0], 0)


def _written_in_source(
    identity: Identity, began: float
) -> Iterable[tuple[tuple[str, str], str | None]]:
    """The variables and files that the user's modules name, for those read late in training. A
    file that is younger than the run may be its own log, so only scripts count at any age."""
    code = Sources()
    for file in filter(None, map(code.source_file, identity.modules)):
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                for name in _variables_read(node):
                    yield ("variable", name), variable_digest(name)
                words = node.value.split() if _is_text(node) else ()  # type: ignore[attr-defined]
                for path in (folder / word for word in words for folder in (Path(), file.parent)):
                    value = file_digest(path)
                    if value and (path.suffix in (".py", ".sh") or path.stat().st_mtime < began):
                        yield ("file", str(path)), value


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" not in node.value


def _variables_read(node: ast.AST) -> Iterator[str]:
    match node:
        case (
            ast.Call(func=reader, args=[ast.Constant(value=str(name)), *_])
            | ast.Subscript(value=reader, slice=ast.Constant(value=str(name)), ctx=ast.Load())
        ):
            if ast.unparse(reader).endswith(("environ", "environ.get", "getenv")):
                yield name
