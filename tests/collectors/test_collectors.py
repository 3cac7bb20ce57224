"""Collectors see each episode once, whole and in order, however a run is interrupted."""

import pickle

import numpy as np
import pytest

from rlverdict.common.errors import UserError

FINE = {"fine_grained_logging": True, "fine_grained_frequency": 2}


@pytest.fixture(params=["uninterrupted", "resumed", "extended"])
def collect(request, study):
    """Runs 300 steps with a collector; gives its folder, and the run's own tables."""

    def run(collector):
        study.use("Faulty", checkpoint={"every_steps": 50}, collectors=[collector])
        if request.param == "resumed":
            study.crash()
        if request.param == "extended":
            study.run(budget={"steps": 100})
        done = study.run()
        assert done.starts == [0 if request.param == "uninterrupted" else 100]
        [folder] = (done.stored.path / "metrics").iterdir()
        return folder, done.tables

    return run


def test_a_users_collector_gets_every_event_in_order(collect):
    folder, tables = collect("toys.Events")
    events = iter(line.split() for line in (folder / "events").read_text().splitlines())
    for episode, step, total, length in tables.episodes.iloc[:, 3:].to_numpy():
        assert next(events) == ["begin"]
        steps = [next(events) for _ in range(int(length))]
        assert [words[:2] for words in steps] == [["step", str(h)] for h in range(int(length))]
        assert sum(float(words[2]) for words in steps) == pytest.approx(total)
        assert list(map(float, next(events)[1:])) == [episode, length, total, step]
    assert list(events) == []


def test_the_console_log_has_a_line_for_each_episode(collect, capsys):
    folder, tables = collect("Console")
    lines = (folder / "console.log").read_text().splitlines()
    expected = [
        f"episode {episode:g}: return {total:g}, length {length:g}"
        for episode, _, total, length in tables.episodes.iloc[:, 3:].to_numpy()
    ]
    assert [line.partition(", actions ")[0] for line in lines] == expected
    assert any(line.endswith("length 4, actions 1: 100%") for line in lines)  # straight right
    assert lines[-1] in capsys.readouterr().out


def test_each_episode_has_its_pickle(collect):
    folder, tables = collect("pickle")
    assert len(list(folder.iterdir())) == len(tables.episodes)
    for episode, total in enumerate(tables.episodes["return"]):
        records = pickle.loads((folder / f"pickle_{episode}.pkl").read_bytes())
        assert sum(record.reward for record in records) == pytest.approx(total)
        assert not any(record.terminal for record in records[:-1])


def test_tensorboard_reads_the_events_back(collect):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    folder, tables = collect({"tensorboard": FINE})
    events = reading.EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    episodes = tables.episodes
    for tag, expected in (
        ("Train/EpisodeReward", episodes[["episode", "return"]]),
        ("Train/EpisodeLength", episodes[["episode", "length"]]),
        ("loss", tables.scalars[["step", "value"]]),
    ):
        read = [(point.step, point.value) for point in events.Scalars(tag)]
        np.testing.assert_allclose(read, expected, rtol=1e-6)
    steps = [point.step for point in events.Scalars("Train/FineGrainedReward")]
    assert steps == list(range(0, episodes["step"].max(), 2))


def test_a_crash_leaves_its_last_episodes_in_closed_files(study):
    study.use("Faulty", collectors=["console", "toys.Events"])
    study.fault("raises")
    episodes = study.run().tables.episodes
    [log] = study.files("console.log")
    assert len(log.read_text().splitlines()) == len(episodes)
    assert len(study.journal("end_training")) == len(study.journal("pre_training"))


def test_collectors_change_nothing(study):
    study.use("GlobalLearner", env="GlobalWalk", checkpoint={"every_steps": 30})
    study.run(collectors=["toys.Events", "pickle"]).assert_same(study.run("plain"))


@pytest.mark.parametrize(("collector", "records"), [("tensorboard", False), ("pickle", True)])
def test_steps_are_recorded_only_when_wanted(study, monkeypatch, collector, records):
    made = []
    monkeypatch.setattr("rlverdict.agents.training_env.StepRecord", lambda *s: made.append(s))
    assert study.run(collectors=[collector]).failure is None
    assert len(made) == 300 * records


def test_a_new_collector_retrains_and_a_dropped_one_does_not(study):
    study.run()
    assert study.run(collectors=["console", "pickle"]).starts == [0]
    assert study.run(collectors=["pickle"]).counts == {"reused": 1}


@pytest.mark.parametrize(
    ("collector", "message"),
    [
        ("consol", "Did you mean 'console'"),
        ({"console": {"save_to_fil": True}}, "Did you mean 'save_to_file'"),
        ({"console": {"fine_grained_frequency": 0}}, "at least 1"),
        ("toys.Learner", "must extend rlverdict.collectors.Collector"),
    ],
)
def test_a_bad_collector_is_refused_before_training(study, collector, message):
    with pytest.raises(UserError, match=message):
        study.run(collectors=[collector])
    assert study.journal("start") == []
