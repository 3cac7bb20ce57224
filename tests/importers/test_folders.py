import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rlverdict.common.names import spreadsheet_text
from rlverdict.results.metadata import EnvMetadata, ResultMetadata
from rlverdict.results.tables import table
from tests.importers.reading import notes, outcomes, read, refusal, write


def monitor(path, returns, start=0.0, env=None, tail=""):
    """Episode k lasts 10 steps and ends k seconds after `start`."""
    header = json.dumps({"t_start": start, "env_id": str(env)})
    rows = "".join(f"{value},10,{k}\r\n" for k, value in enumerate(returns))
    return write(path, f"#{header}\nr,l,t\r\n{rows}{tail}")


def events(path, points):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with write(path, b"").open("wb") as file:
        for tag, step, value in points:
            event = Event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
            RecordWriter(file).write(event.SerializeToString())
    return path


def test_parallel_monitors_are_one_run_in_order_of_time(tmp_path):
    run = tmp_path / "ppo" / "CartPole-v1_1"
    monitor(run / "0.monitor.csv", [2, 4], start=100.5)
    monitor(run / "1.monitor.csv", [1, 3], start=100.0, tail="99,1")
    monitor(run / "eval" / "monitor.csv", [500])
    assert outcomes(tmp_path, last_episodes=2) == {("ppo", "CartPole-v1"): [3.5]}
    episodes = read(tmp_path).tables.episodes
    assert episodes[["step", "return"]].to_numpy().tolist() == [[10, 1], [20, 2], [30, 3], [40, 4]]
    assert "torn last line" in notes(tmp_path)


def test_the_last_evaluation_is_the_score(tmp_path):
    run = tmp_path / "sac" / "Pendulum-v1_1"
    monitor(run / "0.monitor.csv", [7])
    np.savez(run / "evaluations.npz", timesteps=[5, 10], results=[[[9], [9]], [[1], [2]]])
    assert outcomes(tmp_path) == {("sac", "Pendulum-v1"): [1.5]}
    assert outcomes(tmp_path, returns="training") == {("sac", "Pendulum-v1"): [7]}
    assert read(tmp_path).tables.evaluations["episode"].tolist() == [0, 1, 0, 1]


def test_a_benchmark_folder_is_scored_on_all_its_episodes(tmp_path):
    monitor(tmp_path / "ppo_lstm-MiniGrid-Empty-5x5-v0" / "0.monitor.csv", [1, 2, 6])
    assert outcomes(tmp_path) == {("ppo_lstm", "MiniGrid-Empty-5x5-v0"): [3]}
    assert outcomes(tmp_path, returns="training") == {("ppo_lstm", "MiniGrid-Empty-5x5-v0"): [6]}


@pytest.mark.parametrize(
    ("pattern", "settings", "cell"),
    [
        ("mine/Ant-v4_{}", {}, ("mine", "Ant-v4")),
        ("Ant-v4/PPO_{}", {}, ("PPO", "Ant-v4")),
        ("mine/maze/seed_{}", {}, ("mine", "maze")),
        ("maze/dqn/{}/logs", {}, ("dqn", "maze")),
        ("Ant-v4__ppo_big__{}__1700000000", {}, ("ppo_big", "Ant-v4")),
        ("td3_Ant-v4_seed{}", {}, ("td3", "Ant-v4")),
        ("maze_{}", {"agent": "mine"}, ("mine", "maze")),
        ("maze/my_own-{}", {"layout": "env/agent-run"}, ("my_own", "maze")),
    ],
)
def test_layouts(tmp_path, pattern, settings, cell):
    for seed in (2, 10):
        monitor(tmp_path / pattern.format(seed) / "monitor.csv", [seed])
    assert outcomes(tmp_path, **settings) == {cell: [2, 10]}


def test_runs_that_logged_nothing_are_told_and_links_are_not_runs(tmp_path):
    monitor(tmp_path / "a2c/Ant-v4_1/monitor.csv", [1])
    monitor(tmp_path / "a2c/Ant-v4_2/monitor.csv", [])
    (tmp_path / "a2c/Ant-v4_3").mkdir()
    (tmp_path / "latest").symlink_to(tmp_path / "a2c/Ant-v4_1")
    (tmp_path / "a2c/loop").symlink_to(tmp_path)
    assert outcomes(tmp_path) == {("a2c", "Ant-v4"): [1, "failed"]}
    assert "skipped: a2c/Ant-v4_3" in notes(tmp_path)


def test_a_spoilt_episode_is_not_taken_for_a_comment(tmp_path):
    assert "line 4: '#REF!'" in refusal(monitor(tmp_path / "monitor.csv", [1, "#REF!", 3]))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    path, sprung = tmp_path / "evaluations.npz", tmp_path / "sprung"
    np.savez(path, timesteps=[1], results=np.array([Trap(sprung)], dtype=object))
    assert "pickle is never opened" in refusal(tmp_path)
    assert "is a pickle" in refusal(write(tmp_path / "stats.pickle", b""))
    assert not sprung.exists()
    np.load(path, allow_pickle=True)["results"]
    assert sprung.exists()


def test_progress_prefers_evaluations_to_the_running_mean(tmp_path):
    text = "time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n10,1,\n15,,7\n20,2,\n30,"
    path = write(tmp_path / "progress.csv", text)
    assert outcomes(path, agent="a", env="x") == {("a", "x"): [7]}
    assert outcomes(path, agent="a", env="x", tag="rollout/ep_rew_mean") == {("a", "x"): [2]}


def test_event_files(tmp_path):
    run, tag = tmp_path / "Ant-v4" / "PPO_1", "eval/mean_reward"
    events(run / "events.out.tfevents.1", [(tag, 1, 1), (tag, 2, 9), (tag, 3, 9), ("x/y", 3, 0.5)])
    last = events(run / "events.out.tfevents.2", [(tag, 2, 2), (tag, 3, 3), (tag, 4, 4)])
    whole = last.read_bytes()
    write(last, whole[:-3])
    assert read(tmp_path).tables.evaluations["return"].tolist() == [1, 2, 3]
    assert "torn last record" in notes(tmp_path)
    assert outcomes(tmp_path, tag="x/y") == {("PPO", "Ant-v4"): [0.5]}
    assert "Did you mean 'eval/mean_reward'" in refusal(tmp_path, tag="eval/reward")
    write(last, whole.replace(struct.pack("<f", 4), struct.pack("<f", 8)))
    assert "wrong checksum" in refusal(tmp_path)
    events(last, [(tag, 1, 5)])
    assert "afresh" in refusal(tmp_path)


def test_rlberry_rows_are_episodes_of_the_latest_rerun(tmp_path):
    write(tmp_path / "chain/ucbvi/9/stats_episode_rewards.csv", "run_0\n99\n")
    write(tmp_path / "chain/ucbvi/10/stats_episode_rewards.csv", "run_0,run_1\n0,0\n1,2\n3,4\n")
    write(tmp_path / "chain/ucbvi/10/stats_n_episodes.csv", "run_0,run_1\n3,3\n")
    write(tmp_path / "chain/ucbvi/10/best_hyperparams.json", "{}")
    assert outcomes(tmp_path, last_episodes=2) == {("ucbvi", "chain"): [2, 3]}
    assert "Earlier reruns were skipped: ucbvi/9" in notes(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"a.csv": "A,B\n1,2\n", "b.csv": "A,B\n3,4\n"}, {"Aa": 1, "Ab": 1, "Ba": 1, "Bb": 1}),
        ({"x1.csv": "A,B\n1,2\n", "x2.csv": "A,B\n3,4\n"}, {"Ax": 2, "Bx": 2}),
        ({"x_10.csv": "A\n1\n", "x_20.csv": "A\n3\n"}, {"Ax_10": 1, "Ax_20": 1}),
        ({"task1.csv": "A\n1\n", "task2.csv": "A\n3\n"}, {"Atask1": 1, "Atask2": 1}),
        ({"A/x/seed3.csv": "reward\n1\n2\n", "A/x/seed7.csv": "reward\n3\n4\n"}, {"Ax": 2}),
        ({"A.csv": "task,score\nx,1\nx,2\n", "config.json": "{}"}, {"Ax": 2}),
    ],
)
def test_folders_of_tables(tmp_path, content, expected):
    for name, text in content.items():
        write(tmp_path / name, text)
    assert {"".join(cell): len(runs) for cell, runs in outcomes(tmp_path).items()} == expected


def test_our_own_result_reads_back(tmp_path):
    agents = ["1", "=SUM(A1)", "Mean", "NA", "no", "Total"]
    runs = [(agent, "grid", run) for agent in agents for run in (0, 1)]
    scores = table("scores", [(*run, "ok", (k + 1) / 7, 20) for k, run in enumerate(runs)])
    scores.loc[1, ["status", "score", "steps"]] = ["failed", np.nan, pd.NA]
    episodes = table("episodes", [(*r, k, 10 * k + 10, k / 3, 10) for r in runs for k in (0, 1)])
    evaluations = table("evaluations", [(*r, s, s, 0, s / 3, None) for r in runs for s in (0, 20)])
    folder = tmp_path / "08_reporting" / "mine"
    facts = ResultMetadata(name="mine", envs=[EnvMetadata(name="grid", normalise=(0, 2))])
    text = scores.assign(agent=scores["agent"].map(spreadsheet_text)).to_csv(index=False)
    for home in (folder, folder / "history" / "1"):
        write(home / "result.json", facts.model_dump_json())
        write(home / "scores.csv", text)
    episodes.to_parquet(folder / "episodes.parquet")
    evaluations.to_parquet(folder / "evaluations.parquet")

    expected = {"scores": scores, "episodes": episodes, "evaluations": evaluations}
    whole = read(tmp_path, agents=agents)
    assert whole.references == {"grid": (0, 2)}
    for name, frame in expected.items():
        alone = read(next(folder.glob(f"{name}.*")), agents=agents)
        for found in (whole, alone):
            pd.testing.assert_frame_equal(getattr(found.tables, name), frame, check_exact=True)


def test_fewer_episodes_are_not_an_early_stop_where_steps_are_unknown(tmp_path):
    for seed, count in enumerate([2, 8, 8]):
        points = [("Train/EpisodeReward", episode, seed) for episode in range(count)]
        events(tmp_path / f"dqn/x/run_{seed}/events.out.tfevents.1", points)
    assert outcomes(tmp_path) == {("dqn", "x"): [0, 1, 2]}
    assert "(2 to 8 episodes)" in notes(tmp_path)
