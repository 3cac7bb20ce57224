"""A job on a machine that cannot see the store.

It takes along what the store holds for its run, works in a store of its own, and sends home what
has changed at each checkpoint and at the end.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from rlverdict.common.files import checksum, write_whole
from rlverdict.engine.jobs.job import Job, Outcome, failure_of, perform
from rlverdict.engine.jobs.messages import CHECKPOINTED, ActorProcess, Channel
from rlverdict.engine.launchers.base import RemoteTask
from rlverdict.engine.scripts.inputs import archive_of, unpack
from rlverdict.engine.scripts.invocation import invocation_of
from rlverdict.store.fingerprint import Fingerprint
from rlverdict.store.inputs.recorder import learnt_here
from rlverdict.store.inputs.values import Project
from rlverdict.store.records import MANIFEST
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import Run, RunGroup

_SCRIPT = "-script"  # without .zip, which a Dask worker would unpack as it arrives

Files = dict[str, bytes]
"""Contents, by path within a store."""


class _Changes(NamedTuple):
    written: Files
    deleted: list[str]

    def then(self, later: "_Changes") -> "_Changes":
        kept = {name: data for name, data in self.written.items() if name not in later.deleted}
        still_deleted = [name for name in self.deleted if name not in later.written]
        return _Changes(kept | later.written, still_deleted + later.deleted)

    def apply(self, root: Path) -> None:
        """In the order of a run at home, so that a kill at any moment leaves a sound folder."""
        manifests = [name for name in self.written if name.endswith(f"/{MANIFEST}")]
        others = self.written.keys() - manifests
        for name in sorted(
            others, key=lambda name: ("/inputs/" not in name, name.endswith(".ckpt"))
        ):
            write_whole(root / name, self.written[name])
        for name in self.deleted:
            (root / name).unlink(missing_ok=True)
        for name in manifests:
            write_whole(root / name, self.written[name])


def pack(job: Job, store: RunStore) -> RemoteTask | None:
    """None while another command is at this run."""
    path = store.lock_path(job.run)
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)  # any thread may close the engine
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    try:
        return _RemoteJob(job, store, lock)
    except BaseException:
        lock.release()
        raise


class _RemoteJob(RemoteTask):
    def __init__(self, job: Job, store: RunStore, lock: FileLock) -> None:
        self._job, self._store, self._lock = job, store, lock
        self._unstored = _Changes({}, [])
        self._trouble: OSError | None = None
        group, observers = job.run.group, Fingerprint()
        observers.of((group.collectors, group.callbacks))
        identities = (group.identity, group.evaluation_identity)
        self.dotted_names = observers.dotted_names.union(*(i.dotted_names for i in identities))
        stored_files = {_name(path, store): path.read_bytes() for path in _needed(job, store)}
        project = group.project.sending(self.dotted_names)
        if not group.is_built_here:
            archive = _archive_of(group, store)
            self.shared_files = {f"{checksum(archive)[:16]}{_SCRIPT}": lambda: archive}
        self.function = partial(
            _perform_away, job, stored_files, learnt_here(group.identity), project
        )

    def store(self, message: Any) -> bool:
        if not isinstance(message, _Changes):
            return False
        # Kept until the disk has room, since later changes build on them.
        self._unstored = self._unstored.then(message)
        try:
            self._unstored.apply(self._store.root)
        except OSError as error:
            self._trouble = error
        else:
            self._unstored, self._trouble = _Changes({}, []), None
        return True

    def end(self, result: Outcome) -> Outcome:
        stored = result.stored
        if self._trouble is not None:
            steps = stored.manifest.steps if stored else 0
            return Outcome(failure=failure_of(self._trouble, self._job.run.seed, steps))
        if stored is None:
            return result
        return replace(result, stored=replace(stored, path=self._store.root / stored.path))

    def close(self) -> None:
        self._lock.release()


@lru_cache(maxsize=8)
def _archive_of(group: RunGroup, store: RunStore) -> bytes:
    root = group.project.root
    return archive_of(invocation_of(group.run(0), root, Path(), 1), root, store.root)


def _needed(job: Job, store: RunStore) -> Iterator[Path]:
    run = job.run
    if stored := store.find(run):
        folders, with_checkpoints = {stored.path}, run.group.evaluation.at is not None
    else:
        folders = {store.path(run), *(each.run_folder for each in store.starting_points(run))}
        with_checkpoints = True
    yield from filter(Path.exists, _records(run, store))
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.is_file() and (with_checkpoints or path.suffix != ".ckpt"):
            yield path


def _records(run: Run, store: RunStore) -> list[Path]:
    return [store.root / each.record for each in (run.training, run.scoring) if each]


def _name(path: Path, store: RunStore) -> str:
    return path.relative_to(store.root).as_posix()


# On the other machine


def _perform_away(
    job: Job,
    stored_files: Files,
    learnt: Any,
    project: Project,
    channel: Channel,
    folder: Path,
    shared_files: Mapping[str, Path],
) -> Outcome:
    store = RunStore(folder)
    _Changes(stored_files, []).apply(folder)
    stored_files.clear()  # it may hold a replay buffer
    mirror = _Mirror(channel, store)
    try:
        with ExitStack() as stack:
            if (script := job.run.group.recipe.script) and not (
                project.root / script.folder
            ).is_dir():
                project = Project(Path(stack.enter_context(TemporaryDirectory())))
                (project.root / script.folder).mkdir(parents=True, exist_ok=True)
                unpack(
                    next(p for name, p in shared_files.items() if name.endswith(_SCRIPT)),
                    project.root,
                )
            outcome = perform(job, mirror, store, learnt, project)
    finally:
        mirror.send_changes()
    if outcome.stored is None:
        return outcome
    # As text, since the machine at home may spell paths differently.
    place: Any = _name(outcome.stored.path, store)
    return replace(outcome, stored=replace(outcome.stored, path=place))


class _Mirror:
    """A channel that follows each checkpoint with the changes to the run's folders."""

    def __init__(self, channel: Channel, store: RunStore) -> None:
        self._channel, self._store = channel, store
        self._at_home = self._stamps()

    def send(self, message: Any) -> None:
        if message == CHECKPOINTED:
            self.send_changes()
        else:
            self._channel.send(message)

    def stop_requested(self) -> bool:
        return self._channel.stop_requested()

    def start_actor(self) -> ActorProcess:
        return self._channel.start_actor()

    def send_changes(self) -> None:
        before, now = self._at_home, self._stamps()
        changed = [name for name, stamp in now.items() if before.get(name) != stamp]
        written = {name: (self._store.root / name).read_bytes() for name in changed}
        deleted = sorted(before.keys() - now.keys())
        self._channel.send(_Changes(written, deleted) if written or deleted else None)
        self._at_home = now

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        paths = (path for path in self._store.root.rglob("*") if path.name != ".lock")
        files = ((path, path.stat()) for path in paths if path.is_file())
        return {_name(p, self._store): (s.st_ino, s.st_size, s.st_mtime_ns) for p, s in files}
