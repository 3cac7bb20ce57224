"""One run's folder, as a script leaves it."""

import json

import numpy as np
import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.source import LogSettings
from rlverdict.importers.one_run import read_run
from tests.importers.reading import notes, read, write
from tests.importers.test_folders import events, monitor

POINTS = [(10 * k, float(k)) for k in range(1, 21)]  # The last tenth has the mean 19.5.
LOGS = {
    "log.csv": "global_step,loss,episodic_return\n" + "".join(f"{s},1,{v}\n" for s, v in POINTS),
    "a/episodes.tsv": "episode\treward\tlength\n" + "".join(f"{v}\t{v}\t10\n" for _, v in POINTS),
    "long.csv": "step,tag,value\n" + "".join(f"{s},loss,7\n{s},return,{v}\n" for s, v in POINTS),
    "metrics.jsonl": "".join(
        f"{json.dumps({'step': s, 'loss': 1})}\n{json.dumps({'step': s, 'train': {'return': v}})}\n"
        for s, v in POINTS
    ),
}


def run(folder, **settings):
    return read_run(folder, LogSettings.parse(settings))


def complaint(folder, **settings):
    with pytest.raises(UserError) as caught:
        run(folder, **settings)
    return str(caught.value)


@pytest.mark.parametrize("name", [*LOGS, "runs/x/events.out.tfevents.1", "0.monitor.csv"])
def test_every_kind_of_log_whole_or_cut_anywhere(tmp_path, name):
    path = tmp_path / name
    if name in LOGS:
        write(path, LOGS[name])
    elif "monitor" in name:
        monitor(path, range(1, 21))
    else:
        events(path, [("charts/episodic_return", *point) for point in POINTS])
    for other in ("output.log", "model.pt", "videos/0.mp4", "config.json"):
        write(tmp_path / other, "step,return\n1,1000\n")
    write(tmp_path / "model.json", '{"weights": [[1, 2], [3, 4]]}')
    log = run(tmp_path)
    assert (log.score, log.kind, log.steps, log.episodes) == (19.5, "training", 200, 20)
    assert list(log.training[["step", "return"]].itertuples(index=False)) == POINTS
    assert log.evaluations.empty
    whole = path.read_bytes()
    for cut in range(1, 12):
        write(path, whole[:-cut])
        assert run(tmp_path).training["return"].tolist()[:18] == list(range(1, 19))
    write(path, whole[:5])
    assert "no returns" in complaint(tmp_path)


def test_evaluations_in_a_file_of_their_own_make_the_score(tmp_path):
    write(tmp_path / "train.csv", "step,episode_reward\n5,1\n12,2\n")
    write(tmp_path / "eval.csv", "step,episode_reward\n5,90\n10,6\n10,8\n")
    log = run(tmp_path)
    assert (log.score, log.kind, log.steps, log.episodes) == (7, "evaluation", 12, 2)
    assert run(tmp_path, returns="training").score == 2


def test_what_is_unclear_is_refused_with_the_settings_to_add(tmp_path):
    assert "no files" in complaint(tmp_path)
    write(tmp_path / "log.csv", "n,gain\n1,2\n2,3\n")
    assert "logs: {tag: 'gain'}" in complaint(tmp_path)
    assert run(tmp_path, tag="gain").steps is None
    assert run(tmp_path, columns={"score": "gain", "step": "n"}).steps == 2
    write(tmp_path / "log.csv", "step,return,reward\n1,2,3\n")
    assert "logs: {tag: 'return'}" in complaint(tmp_path)
    write(tmp_path / "other.csv", "step,return\n1,5\n")
    assert "logs: {files: '*other.csv'}" in complaint(tmp_path)
    assert run(tmp_path, files="*other.csv").score == 5


@pytest.mark.parametrize(
    ("env", "evaluated_at", "settings", "steps"),
    [
        ("PongNoFrameskip-v4", None, {}, [2, 5, 7, 10]),
        ("PongNoFrameskip-v4", 10, {}, [2, 5, 7, 10]),
        ("PongNoFrameskip-v4", 40, {}, [10, 20, 30, 40]),
        ("ALE/Pong-v5", None, {}, [10, 20, 30, 40]),
        ("ALE/Pong-v5", 10, {}, [2, 5, 7, 10]),
        ("Doom-v0", None, {"frame_skip": 2}, [5, 10, 15, 20]),
    ],
)
def test_atari_monitors_count_frames(tmp_path, env, evaluated_at, settings, steps):
    monitor(tmp_path / "0.monitor.csv", [1, 2, 3, 4], env=env)
    if evaluated_at:
        np.savez(tmp_path / "evaluations.npz", timesteps=[evaluated_at], results=[[1]])
    assert read(tmp_path, **settings).tables.episodes["step"].tolist() == steps
    assert run(tmp_path, **settings).training["step"].tolist() == steps
    assert ("frame_skip" in notes(tmp_path, **settings)) == (not settings)


@pytest.mark.parametrize(("column", "word"), [("mode", "eval"), ("Split", "val")])
def test_a_column_that_tells_training_from_evaluation(tmp_path, column, word):
    rows = f"1,train,5\n2,{word},8\n3,train,5\n3,{word},9\n4,train,5\n"
    write(tmp_path / "log.csv", f"step,{column},return\n{rows}")
    log = run(tmp_path)
    assert (log.score, log.training["return"].tolist()) == (9, [5, 5, 5])
    assert run(tmp_path, returns="training").score == 5


def test_cleanrls_final_evaluation_counts_episodes_as_steps(tmp_path):
    events(tmp_path / "events.out.tfevents.1", [("eval/episodic_return", k, k) for k in range(10)])
    assert run(tmp_path, tag="eval/episodic_return").score == 4.5


def test_one_tag_in_a_training_and_an_evaluation_folder_is_two_curves(tmp_path):
    events(tmp_path / "logs/train/events.out.tfevents.1", [("reward", *point) for point in POINTS])
    later = [("reward", step, 400.0) for step in (100, 200)]
    events(tmp_path / "logs/eval/events.out.tfevents.2", later)
    assert (run(tmp_path).score, run(tmp_path).kind) == (400, "evaluation")
    assert run(tmp_path, returns="training").score == 19.5
    assert run(tmp_path, tag="reward", returns="training").score == 19.5
    (tmp_path / "logs/eval").rename(tmp_path / "logs/greedy")
    assert "both hold 'reward'" in complaint(tmp_path)
    (tmp_path / "logs/train").rename(tmp_path / "logs/test")
    assert run(tmp_path, files="logs/test/*").kind == "training"


def test_a_restart_within_a_log_replaces_the_steps_that_it_repeats(tmp_path):
    def logged(points):
        write(tmp_path / "log.csv", "step,eval_return\n" + "".join(f"{s},{v}\n" for s, v in points))

    logged([*POINTS, (170, -1), (180, -2)])
    assert (run(tmp_path).score, len(run(tmp_path).evaluations)) == (-2, 18)
    assert "after a restart" in run(tmp_path).notes[0]
    logged(POINTS * 2)
    assert "starts again at step 10" in complaint(tmp_path)
    for order in (POINTS[::-1], [*POINTS[:16], *POINTS[17:], POINTS[16]]):
        logged(order)
        assert (run(tmp_path).score, len(run(tmp_path).evaluations)) == (20, 20)
