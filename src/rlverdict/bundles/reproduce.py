"""Checking a bundle: its tables against its scores, and its scores against new runs."""

import io
import json
import math
import os
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from enum import Enum
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from rlverdict.bundles.anonymity import error_type
from rlverdict.bundles.archive import BUNDLE, EXPERIMENT, RESULT_FOLDER, Bundle
from rlverdict.bundles.judging import StoredResult, read_csv
from rlverdict.bundles.places import ROOT, with_texts
from rlverdict.common.errors import UserError
from rlverdict.common.wording import listed
from rlverdict.config.options import RunOptions
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.tabulate import tables_of
from rlverdict.lifecycle.command import open_command
from rlverdict.pipelines.documents import scores_from
from rlverdict.pipelines.training.planner import runs_in
from rlverdict.results.folder import ResultFolder
from rlverdict.results.metadata import FailedRun, Failure, refuse_newer_format
from rlverdict.results.provenance import versions
from rlverdict.results.tables import COLUMNS, scores_digest
from rlverdict.store.hardware import hardware, recorded_hardware
from rlverdict.store.runs import Run

# Two independent runs differ by √2 standard deviations, and seldom by three times that.
_MOST_DEVIATIONS = 4
_AGAIN = "again, but not by the very same steps"
_KEY = ["agent", "env", "run"]


class Agreement(Enum):
    IDENTICAL = "identical"
    WITHIN_SPREAD = "different, but within the runs' spread"
    DIFFERENT = "different"


class Finding(NamedTuple):
    subject: str
    agreement: Agreement
    detail: str = ""


class Reproduction:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the unpacked bundle."""
        self.folder = folder
        try:
            content = json.loads((folder / BUNDLE).read_bytes())
            refuse_newer_format(content, Path(BUNDLE))
            self.bundle = Bundle(**content)
        except UserError:
            raise
        except (ValueError, TypeError):
            raise UserError(f"the bundle's {BUNDLE} is damaged.") from None
        for name in (self.bundle.working_folder, *self.bundle.import_path):
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise UserError(f"the bundle is refused: {name!r} leads out of its folder.")
        if ResultFolder(folder / RESULT_FOLDER).metadata() is None:
            raise UserError("the bundle's result.json is damaged or missing.")
        self.result = StoredResult(folder / RESULT_FOLDER, self.bundle.earlier_results)
        self.hardware = hardware()

    def check_tables(self) -> Iterator[Finding]:
        """This runs none of the bundle's code."""
        if (
            scores_digest(scores_from(self.result.tables[0]))
            != self.result.document["scores_digest"]
        ):
            yield Finding("scores.csv", Agreement.DIFFERENT, "it was edited after the runs")
        recomputed = self.result.recomputed()
        given = {path.name for path in self.result.folder.glob("*.csv")} - {"scores.csv"}
        for name in dict.fromkeys([*recomputed, *sorted(given)]):
            path = self.result.folder / name
            text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
            yield Finding(name, *_compare_tables(text, recomputed.get(name, ""), path.suffix))

    def retrain(self, options: RunOptions, sample: int | None) -> tuple[list[Finding], int, int]:
        """`sample` runs of each agent, or all. Also gives how many were trained, of how many."""
        plan = {"n_fit": self.bundle.n_fit, "tuning": self.bundle.tuning}
        plan["experiment"] = json.loads((self.folder / EXPERIMENT).read_bytes())
        plan = with_texts(plan, lambda text: text.replace(ROOT, self.folder.as_posix()))
        with self._inside(), open_command(options) as command:
            scheduler = command.scheduler
            runs = runs_in(plan, scheduler)
            chosen = runs if sample is None else _sampled(runs, sample)
            finished = list(zip(chosen, scheduler.run(list(map(Job, chosen))), strict=True))
        for _, outcome in finished:
            self.hardware |= recorded_hardware(outcome.stored.path) if outcome.stored else {}
        new = tables_of(finished, scheduler.store, self.result.document["score"])
        old_scores = scores_from(self.result.tables[0])
        episodes = [_by_run(each) for each in (self.result.tables[1], new.episodes)]
        info = sorted({*new.evaluations} - {*COLUMNS["evaluations"]})
        evaluations = [_by_run(each, info) for each in (self.result.tables[2], new.evaluations)]
        stated = (FailedRun(**each) for each in self.result.document["failures"])
        failures = {(each.agent, each.env, each.run): each for each in stated}
        findings = list(self._check_rows(old_scores, runs))
        for (run, outcome), row in zip(finished, new.scores.itertuples(), strict=True):
            key = run.group.agent, run.group.env, run.index
            group = old_scores[(old_scores["agent"] == key[0]) & (old_scores["env"] == key[1])]
            is_same_training = episodes[0].get(key) == episodes[1].get(key)
            given, made = (each.get(key, b"") for each in evaluations)
            is_same = is_same_training and given == made
            agreement, detail = compare_run(group, run.index, row.status, row.score, is_same)
            # A script's evaluations may be unseeded, and without episodes training is unknown.
            is_fixed = is_same_training and key in episodes[1] and run.group.is_built_here
            if is_fixed and agreement is Agreement.WITHIN_SPREAD:
                agreement, detail = _with_evaluations(detail, given, made)
            if outcome.failure and key in failures and agreement is Agreement.IDENTICAL:
                agreement, detail = _compare_failures(failures[key], outcome.failure, detail)
            if outcome.failure and agreement is Agreement.DIFFERENT:
                detail += f": {outcome.failure.message}"
            findings.append(Finding(str(run), agreement, detail))
        return findings, len(chosen), len(runs)

    def _check_rows(self, scores: pd.DataFrame, runs: Sequence[Run]) -> Iterator[Finding]:
        """Whatever the sample, no run may have been dropped and no score added."""
        published = [each["name"] for each in self.result.document["agents"] if each["source"]]
        planned = {(run.group.agent, run.group.env, run.index) for run in runs}
        rows = {tuple(row): status for *row, status in scores[[*_KEY, "status"]].to_numpy()}
        added = {key for key, status in rows.items() if status == "ok" and key[0] not in published}
        for agent, env, index in sorted((planned - rows.keys()) | (added - planned)):
            detail = "only one of the experiment and scores.csv has it"
            yield Finding(f"{agent} on {env}, run {index}", Agreement.DIFFERENT, detail)

    def differences(self) -> list[str]:
        """Between the software and hardware of the bundle's runs, and what is here."""
        here = dict(versions())
        for name in self.bundle.versions.keys() - here.keys():
            with suppress(metadata.PackageNotFoundError, ValueError):
                here[name] = metadata.version(name)
        return [
            *_differing(self.bundle.versions, here),
            *_differing(self.bundle.hardware, self.hardware),
        ]

    @contextmanager
    def _inside(self) -> Iterator[None]:
        entries = [str(self.folder / name) for name in self.bundle.import_path]
        for_scripts = os.pathsep.join(filter(None, [*entries, os.environ.get("PYTHONPATH")]))
        with (
            chdir(self.folder / self.bundle.working_folder),
            patch.object(sys, "path", [*entries, *sys.path]),
            patch.dict(os.environ, PYTHONPATH=for_scripts),
        ):
            yield


def compare_run(
    group: pd.DataFrame, index: int, status: str, score: float, is_same_training: bool
) -> tuple[Agreement, str]:
    """The spread is that of the group's other runs, so that a false score cannot excuse itself."""
    own = group[group["run"] == index]
    if len(own) != 1:
        return Agreement.DIFFERENT, f"scores.csv has {len(own)} rows for it"
    old_status, old = own["status"].iloc[0], float(own["score"].iloc[0])
    if "ok" not in (status, old_status) and status == old_status:
        return Agreement.IDENTICAL, f"it {status} both times"
    if (status, old_status) != ("ok", "ok"):
        return Agreement.DIFFERENT, f"{old_status} in the bundle, and {status} here"
    if score == old and is_same_training:
        return Agreement.IDENTICAL, f"{score:.6g}"
    spread = group.loc[(group["run"] != index) & (group["status"] == "ok"), "score"].std()
    if math.isclose(score, old, rel_tol=1e-9):
        return Agreement.WITHIN_SPREAD, f"{score:.6g} {_AGAIN}"
    detail = f"{old:.6g} in the bundle, and {score:.6g} here; " + (
        "too few runs to tell their spread"
        if math.isnan(spread)
        else f"the other runs have a standard deviation of {spread:.3g}"
    )
    is_near = abs(score - old) <= _MOST_DEVIATIONS * spread
    return Agreement.WITHIN_SPREAD if is_near else Agreement.DIFFERENT, detail


def _compare_failures(old: Failure, new: Failure, detail: str) -> tuple[Agreement, str]:
    """A file that only failed runs read is not packed, and its absence is another failure."""
    kinds = error_type(old.message), error_type(new.message)
    if kinds[0] != kinds[1]:
        return Agreement.DIFFERENT, f"{kinds[0]} in the bundle, and here"
    if old.step != new.step:
        return Agreement.WITHIN_SPREAD, f"{detail}, at steps {old.step:,} and {new.step:,}"
    return Agreement.IDENTICAL, detail


def _with_evaluations(detail: str, given: bytes, made: bytes) -> tuple[Agreement, str]:
    """For a run that trained by the very same steps. Other hardware does not move its evaluations,
    from which curves and metrics come, without its score, nor its score without them."""
    old, new = np.frombuffer(given), np.frombuffer(made)
    is_same_score = detail.endswith(_AGAIN)
    if given == made and not is_same_score:
        return Agreement.DIFFERENT, f"{detail}; yet its training and its evaluations are the same"
    if is_same_score and not (len(old) == len(new) and np.allclose(old, new, equal_nan=True)):
        return Agreement.DIFFERENT, "the score is the same, but not its rows of evaluations.parquet"
    return Agreement.WITHIN_SPREAD, detail


def _compare_tables(given: str, recomputed: str, suffix: str) -> tuple[Agreement, str]:
    if given == recomputed:
        return Agreement.IDENTICAL, ""
    if not (given and recomputed):
        return Agreement.DIFFERENT, "the scores give no such table" if given else "it is missing"
    if suffix == ".csv":
        with suppress(AssertionError, ValueError):
            frames = (read_csv(io.StringIO(text)) for text in (given, recomputed))
            pd.testing.assert_frame_equal(*frames, rtol=1e-9, atol=1e-14)
            return Agreement.IDENTICAL, "to nine digits"
    pairs = zip([*given.splitlines(), ""], [*recomputed.splitlines(), ""], strict=False)
    line = next((k for k, (a, b) in enumerate(pairs, start=1) if a != b), 1)
    return Agreement.DIFFERENT, f"first in line {line}"


def _sampled(runs: Sequence[Run], count: int) -> list[Run]:
    """Unseeded, so that an author cannot know which runs will be checked."""
    by_agent = defaultdict(list)
    for position, run in enumerate(runs):
        by_agent[run.group.declared_as].append(position)
    draw = random.SystemRandom().sample
    chosen = (k for own in by_agent.values() for k in draw(own, min(count, len(own))))
    return [runs[k] for k in sorted(chosen)]


def _by_run(episodes: pd.DataFrame, info: Sequence[str] = ()) -> dict[object, bytes]:
    return {
        key: rows.reindex(columns=["step", "return", *info]).to_numpy(float).tobytes()
        for key, rows in episodes.groupby(_KEY)
    }


def _differing(theirs: Mapping[str, list[str]], here: Mapping[str, str]) -> Iterator[str]:
    for name, values in theirs.items():
        if values != [here.get(name)]:
            yield f"{name}: {listed(values)} in the bundle, {here.get(name, 'none')} here"
