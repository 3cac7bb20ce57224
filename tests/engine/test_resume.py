"""Checkpoints, and a store that is damaged, full, moved or from a later release."""

import errno
import json
import math
from pathlib import Path

import pytest

from rlverdict.common.errors import UserError
from rlverdict.engine.fitted import load_agent
from rlverdict.engine.reasons import NotFitted


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture
def faulty(study):
    study.use("Faulty", env="GlobalWalk", checkpoint={"every_steps": 40})
    return study


def test_a_rerun_goes_on_from_the_last_checkpoint(faulty):
    faulty.crash()
    assert [path.stem.lstrip("0") for path in faulty.files("*.ckpt")] == ["80", "120"]
    resumed = faulty.run()
    assert (resumed.starts, resumed.counts) == ([120], {"trained": 1})
    assert resumed.stored.manifest.exact
    assert faulty.files("failure.json") == []
    resumed.assert_same(faulty.run("whole"))


@pytest.mark.parametrize("damage", [halve, Path.unlink])
@pytest.mark.parametrize(
    ("pattern", "start"), [("*120.ckpt", 80), ("100.npz", 80), ("*.ckpt", 0), ("events", 0)]
)
def test_a_resume_goes_back_past_what_is_damaged(faulty, damage, pattern, start):
    faulty.settings["collectors"] = ["toys.Events"]
    faulty.crash()
    for path in faulty.files(pattern):
        damage(path)
    resumed, whole = faulty.run(), faulty.run("whole")
    assert resumed.starts == [start]
    resumed.assert_same(whole)
    events = [done.stored.path / "metrics/Events/events" for done in (resumed, whole)]
    assert events[0].read_text() == events[1].read_text()


def test_a_checkpoint_that_does_not_load_is_passed_over(study):
    study.use("Unloadable")
    study.run()
    longer = study.run(budget={"steps": 400})
    assert (longer.starts, longer.failure) == ([0], None)
    assert longer.stored.manifest.warnings == ["A checkpoint could not be loaded: not today."]


def test_an_unsaveable_environment_resumes_at_an_episode_boundary(study):
    study.use("Faulty", env="Unsaveable", checkpoint={"every_steps": 40})
    whole = study.run("whole")
    study.crash()
    resumed = study.run()
    assert resumed.starts == [120]
    assert whole.stored.manifest.exact
    assert not resumed.stored.manifest.exact
    episodes, before = resumed.tables.episodes, whole.tables.episodes.query("step <= 120")
    assert episodes[: len(before)].equals(before)
    following = episodes.iloc[len(before)]
    assert following["step"] - following["length"] == 120
    assert resumed.stored.manifest.steps == 300


@pytest.mark.parametrize("agent", ["Forgetful", "GraphKeeper"])
def test_a_resume_that_loses_part_of_the_agent_is_inexact(study, agent):
    study.use(agent, checkpoint={"every_steps": 250})
    assert study.run().stored.manifest.exact
    for path in (*study.files("manifest.json"), *study.files("*300.ckpt")):
        path.unlink()
    resumed = study.run()
    assert (resumed.starts, resumed.stored.manifest.exact) == ([250], False)


@pytest.mark.parametrize("damage", [halve, Path.unlink])
def test_any_damaged_file_of_a_finished_run_is_restored(study, damage):
    first = study.run()
    files = [p for p in first.stored.path.rglob("*.*") if p.suffix != ".ckpt"]
    assert len(files) == 8
    for path in files:
        damage(path)
        again = study.run()
        again.assert_same(first)
        assert path.exists()
        if path.name in {Path(name).name for name in first.stored.manifest.checksums}:
            assert again.remarks == [f"Redoing 1 run of learner: {path} is damaged or missing."]


def test_those_who_cannot_retrain_name_the_damaged_file(study):
    folder = study.run().stored.path
    halve(folder / "policies" / "300.npz")
    with pytest.raises(NotFitted, match=r"300\.npz is damaged"):
        study.run(may_train=False)
    with pytest.raises(UserError, match=r"300\.npz is damaged"):
        load_agent(folder)


def test_a_disk_that_fills_at_any_write_costs_only_a_rerun(faulty, monkeypatch):
    plain_open, room = Path.open, [math.inf]

    def open_until_full(path, mode="r", *args, **kwargs):
        file = plain_open(path, mode, *args, **kwargs)
        room[0] -= mode == "w+b"
        if mode == "w+b" and room[0] < 0:
            with file:
                file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return file

    monkeypatch.setattr(Path, "open", open_until_full)
    room[0] = 100
    whole = faulty.run("whole")
    for n_writes in range(100 - room[0]):
        room[0] = n_writes
        assert "No space left" in faulty.run(f"out{n_writes}").failure.message
        room[0] = math.inf
        faulty.run(f"out{n_writes}").assert_same(whole)
    assert n_writes > 10
    assert list(faulty.folder.rglob("*.tmp")) == []


def test_training_outlasts_checkpoints_that_cannot_be_written(faulty, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    whole = faulty.run("whole")
    monkeypatch.setattr("rlverdict.store.checkpoints.writing_whole", refuse)
    done = faulty.run()
    done.assert_same(whole)
    assert done.stored.manifest.warnings == [
        "No checkpoint could be saved: No space left on device."
    ]


def test_a_moved_store_resumes_and_reuses(faulty):
    faulty.crash()
    (faulty.folder / "out").rename(faulty.folder / "moved")
    assert faulty.run("moved").starts == [120]
    (faulty.folder / "moved").rename(faulty.folder / "moved again")
    assert faulty.run("moved again").counts == {"reused": 1}


def test_a_newer_manifest_is_refused_and_left_alone(study):
    path = study.run().stored.path / "manifest.json"
    newer = json.dumps(json.loads(path.read_text()) | {"format_version": 2})
    path.write_text(newer)
    with pytest.raises(UserError, match=r"manifest\.json is in format 2.*Upgrade rlverdict"):
        study.run()
    assert path.read_text() == newer


def test_a_stored_agent_gets_its_settings_back(study):
    (study.folder / "wide.py").write_text(
        "from toys import Learner\n"
        "class Wide(Learner):\n"
        "    def __init__(self, env, extras=None, **kwargs):\n"
        "        super().__init__(env, **kwargs)\n"
        "        self.extras = extras\n"
    )
    extras = {"clip": math.inf, "sizes": [1, 2], "name": "Infinity"}
    agents = {"wide": {"agent_class": "wide.Wide", "init_kwargs": {"extras": extras}}}
    assert load_agent(study.run(agents=agents).stored.path).extras == extras


def test_a_warning_from_before_the_checkpoint_is_kept(study):
    study.use("WarnsEarly", callbacks=[{"checkpoint": {"save_per_episode": 1}}])
    study.crash()
    done = study.run()
    assert done.starts[0] > 1 and "an early doubt" in done.stored.manifest.warnings
