"""One run of a script: start it, follow its log, and store what it logged.

Its own files are in `out/`, in the run's folder. They are kept when they cannot be read, so a
better `logs` setting reads them again without any training.
"""

import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rlverdict.agents.history import Diverged
from rlverdict.common.errors import UserError
from rlverdict.engine.jobs.curves import thinned_curves
from rlverdict.engine.jobs.fit import OutOfTime
from rlverdict.engine.jobs.messages import Channel, Progress, heartbeat
from rlverdict.engine.launchers.system import describe_exit
from rlverdict.engine.scripts import inputs, scoring
from rlverdict.engine.scripts.invocation import Invocation, invocation_of
from rlverdict.engine.scripts.process import end_of_output, started
from rlverdict.results.metadata import Record
from rlverdict.store import run_tables
from rlverdict.store.fingerprint import to_json
from rlverdict.store.inputs.values import Input, Project
from rlverdict.store.inputs.watching import unwatched
from rlverdict.store.origin import origin_of
from rlverdict.store.records import FAILURE, MANIFEST, Manifest, Scores, read_record, write_record
from rlverdict.store.run_store import RunStore, StoredRun, budget_json
from rlverdict.store.runs import Run

OUT = "out"
_ENDED = "ended.json"
# Not source or configuration, which may look for other files beside itself.
_OUTPUT_SUFFIXES = (
    *(".csv", ".tsv", ".jsonl", ".log", ".txt", ".parquet", ".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *(".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".msgpack", ".pkl", ".pickle", ".zip"),
    *(".png", ".pdf", ".svg", ".gif", ".mp4"),
)
_LARGEST_COPY = 50_000_000
_POLL_SECONDS, _CURVE_SECONDS = 0.2, 2.0


class _Ended(Record):
    """The program has ended without an error."""

    seconds: float
    command: str
    read_with: str
    """The key of the last `logs` setting that its log was read with."""


class ScriptRun:
    def __init__(self, run: Run, store: RunStore, project: Project, channel: Channel) -> None:
        self.run, self.store, self.project, self.channel = run, store, project, channel
        self.folder = store.path(run)
        self.inputs: frozenset[Input] = frozenset()
        self.steps = 0
        self.has_trained = False

    def finish(self, stored: StoredRun | None) -> tuple[StoredRun, Scores]:
        """Run the program unless it has run, and score its log."""
        run, key = self.run, self.run.group.evaluation_identity.key
        self.folder = stored.path if stored else self.folder
        ended = read_record(_Ended, self.folder / _ENDED)
        has_failed_alike = (
            not stored and (self.folder / FAILURE).exists() and ended and ended.read_with == key
        )
        if ended is None or has_failed_alike:
            ended = self._run_program()
        write_record(self.folder / _ENDED, ended.model_copy(update={"read_with": key}))
        try:
            log = scoring.read_log(self.folder / OUT, run.group.evaluation.logs)
            self.steps = log.steps or 0
            budget = run.group.budget
            scores = scoring.scores_of(
                log, budget and budget.model_copy(update={budget.unit: run.until})
            )
        except UserError as error:
            raise UserError(f"{error}\n{end_of_output(self.folder / OUT)}") from None
        # The curve belongs to one `logs` setting, so scores read with another must go.
        shutil.rmtree(self.folder / "evaluations", ignore_errors=True)
        (self.folder / FAILURE).unlink(missing_ok=True)
        history = scoring.history_of(log)
        manifest = Manifest(
            budget=budget_json(run),
            spent=run.until,
            steps=history.steps,
            counts_steps=log.steps is not None,
            seconds=ended.seconds,
            checksums=run_tables.write_history(self.folder, history),
            can_pause=False,
            **origin_of(run),
            episodes=history.episodes,
            recipe=to_json(run.group.recipe),
            settings=to_json(run.group.recipe.init_kwargs),
            command=ended.command,
            uses_pickle=False,
            optimal_return=None,
        )
        write_record(self.folder / MANIFEST, manifest)
        return StoredRun(self.folder, manifest), scores

    def _run_program(self) -> _Ended:
        run, out = self.run, self.folder / OUT
        assert run.training is not None
        (self.folder / _ENDED).unlink(missing_ok=True)  # first, in case of a kill
        shutil.rmtree(self.folder, ignore_errors=True)
        self.has_trained = True
        self.channel.send(Progress(0.0, 0))
        invocation = invocation_of(run, self.project.root, out, run.until)
        named, files_list = inputs.digests_of(invocation), self.folder / "files.jsonl"
        self._began = self._next_look = time.monotonic()
        try:
            play(invocation, out, files_list, self._while_it_runs)
        finally:
            self.inputs = inputs.inputs_of(named, files_list, self.project, self.store.root)
            files_list.unlink(missing_ok=True)
        run.training.add(self.store.root, self.inputs)
        seconds = time.monotonic() - self._began
        return _Ended(seconds=seconds, command=shlex.join(invocation.arguments), read_with="")

    def _while_it_runs(self) -> None:
        heartbeat(self.channel)
        group, now = self.run.group, time.monotonic()
        if group.time_limit and now - self._began > group.time_limit:
            problem = (
                f"not finished after {group.time_limit:g} s; raise time_limit to let it finish"
            )
            raise OutOfTime(f"{problem}.\n{end_of_output(self.folder / OUT)}")
        if now - self._next_look < _CURVE_SECONDS:
            return
        with suppress(UserError, OSError, Diverged):  # nothing is logged yet
            log = scoring.read_log(self.folder / OUT, group.evaluation.logs)
            episodes, self.steps = log.training, log.steps or 0
            spent = log.episodes if group.budget and group.budget.episodes else self.steps
            curves = thinned_curves(
                group.budget, episodes["step"], episodes["return"], {}, is_finished=False
            )
            self.channel.send(
                Progress(min(spent / (self.run.until or 1), 0.99), self.steps, curves)
            )
        # A long log is read less often, so that following it takes at most a fiftieth of a core.
        self._next_look = now + 50 * (time.monotonic() - now)


def play(
    invocation: Invocation, out: Path, files_list: Path, meanwhile: Callable[[], None]
) -> None:
    """Run the program to its end. An exception from `meanwhile` ends it at once."""
    out.mkdir(parents=True)
    with unwatched(), _with_copies(invocation) as safe, started(safe, out, files_list) as process:
        while process.poll() is None:
            meanwhile()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    if process.returncode:
        raise UserError(
            f"its command ended with: {describe_exit(process.returncode)}.\n{end_of_output(out)}"
        )


@contextmanager
def _with_copies(invocation: Invocation) -> Iterator[Invocation]:
    """A file in the command may be an output that a run by hand left beside the experiment. The
    program gets a copy of any that looks like one, so that the user's own cannot be lost."""
    with ExitStack() as stack:
        arguments, copies = invocation.arguments, {}
        for path in invocation.named_files:
            if path.suffix in _OUTPUT_SUFFIXES and path.stat().st_size <= _LARGEST_COPY:
                folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
                copies[path] = copy = Path(shutil.copy2(path, folder))
                arguments = [word.replace(str(path), str(copy)) for word in arguments]
        times = {path: copy.stat().st_mtime_ns for path, copy in copies.items()}
        yield replace(invocation, arguments=arguments)
        for path, copy in copies.items():
            if copy.exists() and copy.stat().st_mtime_ns != times[path]:
                raise UserError(
                    f"its command names {path}, and the script writes to that. Your file is "
                    f"unchanged. Write {{out}}/{path.name} in the command."
                )
