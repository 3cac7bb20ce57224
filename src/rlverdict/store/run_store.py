"""Finding what is already stored for a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rlverdict.common.files import is_intact
from rlverdict.store.checkpoints import Checkpoint, checkpoints_in
from rlverdict.store.records import MANIFEST, Manifest, Scores, Trace, read_record
from rlverdict.store.runs import Run


@dataclass(frozen=True)
class StoredRun:
    path: Path
    manifest: Manifest

    def scores_path(self, run: Run) -> Path:
        return self.path / "evaluations" / f"{run.evaluation_key}.json"

    def scores(self, run: Run) -> Scores | None:
        return read_record(Scores, self.scores_path(run))


@dataclass(frozen=True)
class RunStore:
    root: Path

    @classmethod
    def under(cls, output_dir: Path) -> "RunStore":
        return cls(output_dir.resolve() / "06_models")

    def path(self, run: Run) -> Path:
        return self.root / run.folder

    def lock_path(self, run: Run) -> Path:
        return self.root / run.base_folder / ".lock"

    def find(self, run: Run) -> StoredRun | None:
        """A finished, undamaged run that holds all that `run` asks for."""
        for folder in self._variants(run):
            manifest = read_record(Manifest, folder / MANIFEST)
            is_same = manifest and manifest.until == run.until and _has_same_budget(manifest, run)
            if manifest and is_same and _covers(manifest, run) and not damaged(folder, manifest):
                return StoredRun(folder, manifest)
        return None

    def holds_work(self, base_folder: PurePosixPath) -> bool:
        folder = self.root / base_folder
        patterns = (f"*/{MANIFEST}", "*/checkpoints/*.ckpt") if folder.is_dir() else ()
        return any(any(folder.glob(pattern)) for pattern in patterns)

    def shortfall(self, run: Run) -> str | None:
        """Why `find` takes none of the finished runs that learnt the same."""
        has_other_budget = False
        for folder in self._variants(run):
            if not (folder / MANIFEST).exists():
                continue
            manifest = read_record(Manifest, folder / MANIFEST)
            if manifest is None:
                return f"{folder / MANIFEST} is damaged"
            if manifest.until == run.until and _has_same_budget(manifest, run):
                if broken := damaged(folder, manifest):
                    return f"{broken} is damaged or missing"
                if not _has_same_horizon(manifest, run):
                    return "eval_horizon has changed, and a callback evaluated with it"
                return "stored runs lack the policies or collector output now asked for"
            has_other_budget |= not _has_same_budget(manifest, run)
        if has_other_budget and not self.starting_points(run):
            return "the budget has changed, and the stored runs cannot go on"
        return None

    def starting_points(self, run: Run) -> list[Checkpoint]:
        """The checkpoints that training afresh would pass through, furthest first."""
        usable = [
            checkpoint
            for folder in self._variants(run)
            for checkpoint in checkpoints_in(folder)
            if _leads_to(checkpoint, run, is_own=folder == self.path(run))
        ]
        return sorted(usable, key=lambda c: (-c.header.trace.spent, -c.header.trace.steps))

    def _variants(self, run: Run) -> Iterator[Path]:
        own = self.path(run)
        yield own
        yield from sorted(path for path in own.parent.glob("[0-9]*") if path != own)


def damaged(folder: Path, trace: Trace) -> Path | None:
    """The first of a run's files that is not as it was written."""
    paths = ((folder / name, expected) for name, expected in trace.checksums.items())
    return next((path for path, expected in paths if not is_intact(path, expected)), None)


def budget_json(run: Run) -> dict[str, int] | None:
    budget = run.group.budget
    return {budget.unit: budget.amount} if budget else None


def _has_same_budget(trace: Trace, run: Run) -> bool:
    return trace.budget == budget_json(run)


def _has_same_horizon(trace: Trace, run: Run) -> bool:
    return trace.callback_horizon in (None, [run.group.evaluation.horizon])


def _covers(trace: Trace, run: Run) -> bool:
    stored = {policy.spent for policy in trace.policies}
    passed = {point for point in run.points if point <= trace.spent and trace.can_pause}
    has_outputs = run.group.outputs <= set(trace.outputs)
    return passed <= stored and has_outputs and _has_same_horizon(trace, run)


def _leads_to(checkpoint: Checkpoint, run: Run, is_own: bool) -> bool:
    trace = checkpoint.header.trace
    # Having spent the same number of episodes, it may still be some steps into the next.
    is_at_the_end = any(p.spent == run.until and p.step == trace.steps for p in trace.policies)
    if not is_own and not ((trace.spent < run.until or is_at_the_end) and _covers(trace, run)):
        return False
    if not _has_same_horizon(trace, run):
        return False
    if _has_same_budget(trace, run):
        return True
    has_same_unit = (trace.budget or {}).keys() == (budget_json(run) or {}).keys()
    is_exact = trace.exact and checkpoint.header.holds_environment
    return has_same_unit and is_exact and trace.can_pause and not trace.depends_on_budget
