"""Callbacks see each episode once and, early stopping aside, change nothing."""

import re

import pytest


def test_callbacks_change_nothing(study, capsys):
    study.use("GlobalLearner", env="GlobalWalk")
    callbacks = [
        {"loss": {"print_rate": 10}},
        {"time": {"print_rate": 10}},
        {"checkpoint": {"save_per_episode": 7}},
        {"evaluate": {"eval_rate": 5}},
        "toys.Recorder",
    ]
    watched = study.run(callbacks=callbacks)
    watched.assert_same(study.run("plain"), ("scores", "episodes", "evaluations"))
    timer, loss, *_ = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"episode 9: \S+ ms, \S+ ms a step", timer)
    tenth = watched.tables.scalars.query("name == 'loss'")["value"].iloc[9]
    assert loss.startswith(f"episode 9: loss {tenth:.4g}, return ")


def test_a_users_callback_sees_each_event_once_across_a_resume(study):
    study.use("Faulty", checkpoint={"every_steps": 50}, callbacks=["toys.Recorder"])
    study.crash()
    done = study.run()
    assert done.starts == [100]
    expected = [["begin", 0]]
    for episode, _, total, length in done.tables.episodes.iloc[:, 3:].to_numpy():
        expected += [["episode_begin", episode], ["episode_end", episode, total, length]]
    if done.tables.episodes["step"].max() < 300:
        expected.append(["episode_begin", len(done.tables.episodes)])
    assert [entry["events"] for entry in study.journal("callback")] == [expected]
    assert "farewell" in set(done.tables.scalars["name"])


def test_checkpoints_and_evaluations_at_one_rate_come_together(study):
    callbacks = {
        "checkpoint": {"save_per_episode": 4, "max_ckpt_nums": 3},
        "evaluate": {"eval_rate": 4},
    }
    tables = study.run(callbacks=callbacks, budget={"episodes": 20}).tables
    every_fourth = tables.episodes["step"][3::4].tolist()
    assert tables.scalars.query("name == 'eval_return'")["step"].tolist() == every_fourth
    assert [int(path.stem) for path in study.files("*.ckpt")] == every_fourth[-3:]


def test_an_edited_callback_takes_effect_after_a_resume(study, capsys):
    study.use("Faulty", checkpoint={"every_steps": 50})
    study.crash(callbacks=[{"loss": {"print_rate": 0}}])
    assert capsys.readouterr().out == ""
    assert study.run(callbacks=["loss"]).starts == [100]
    assert "loss" in capsys.readouterr().out


def test_early_stopping_ends_at_the_first_window_that_reaches_the_target(study):
    plain = study.run("plain").tables.episodes
    means = plain["return"].rolling(3).mean()
    target = float(means[:20].max()) - 1e-9
    last = (means >= target).idxmax()
    stopping = [{"early_stopping": {"target": target, "window": 3}}]
    stopped = study.run(callbacks=stopping)
    assert stopped.tables.episodes.equals(plain[: last + 1])
    assert stopped.stored.manifest.stopped_early
    short = study.run("short", budget={"episodes": int(last) + 1})
    assert stopped.tables.scores.equals(short.tables.scores)
    longer = study.run(callbacks=stopping, budget={"steps": 600})
    assert longer.starts == []
    longer.assert_same(stopped)


@pytest.mark.parametrize("callback", ["loss", {"checkpoint": {"save_per_episode": 1}}])
def test_a_callback_that_only_watches_retrains_nothing(study, callback):
    study.run()
    assert study.run(callbacks=[callback]).counts == {"reused": 1}
