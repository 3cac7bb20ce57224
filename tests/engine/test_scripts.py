"""Agents that are scripts. The one here logs returns of `level`, plus a little from its seed."""

import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from rlverdict.config.agent import AgentSpec
from rlverdict.config.command import filled
from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.groups import groups_of
from rlverdict.engine.jobs import remote
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.launchers.dask.session import Session
from rlverdict.engine.listener import Listener
from rlverdict.engine.metadata import metadata_of_runs
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.scripts.trial import try_briefly
from rlverdict.engine.tabulate import tables_of
from rlverdict.pipelines.training.planner import RunPlanner
from tests.engine.study import Remarks, has_ended, wait_until

TRAIN = """
import json, os, subprocess, sys, time
import helper

env, seed, steps, level, *rest = sys.argv[1:]
habit = os.environ.get("HABIT", "")
json.dump({"argv": sys.argv[1:], "cwd": os.getcwd(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")},
          open("seen.txt", "w"))
print("getting ready")
if habit == "crashes":
    raise KeyError("no such layer")
if habit != "is silent":
    with open("log.csv", "w") as log:
        log.write("step,episode_return\\n")
        for step in range(10, int(steps) // (10 if habit == "gives up" else 1) + 1, 10):
            log.write(f"{step},{float(level) * helper.GAIN + int(seed) % 1000 * 1e-6}\\n")
if habit == "lingers":
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    open(os.environ["PIDS"], "w").write(f"{os.getpid()} {child.pid} ")
    time.sleep(300)
"""
COMMAND = "python train.py {env} {seed} {steps} {level}"


@pytest.fixture
def lab(tmp_path):
    folder = tmp_path / "my lab"
    folder.mkdir()
    (folder / "train.py").write_text(TRAIN)
    (folder / "helper.py").write_text("GAIN = 1")

    def write(script=None, others=None, **keys):
        mine = {"command": COMMAND, "init_kwargs": {"level": 3}} | (script or {})
        keys = {"n_fit": 1, "budget": {"steps": 1000}, "train_env": "NotInstalled-v7"} | keys
        keys["agents"] = {"mine": mine, **(others or {})}
        (folder / "study.yml").write_text(yaml.safe_dump(keys, sort_keys=False))
        return folder / "study.yml"

    def run(script=None, others=None, on=None, listener=None, **keys):
        options = RunOptions(output_dir=tmp_path / "out", **(on or {"launcher": "sequential"}))
        said = Remarks()
        with Scheduler(options, [said, listener or Listener()]) as scheduler:
            planner = RunPlanner(load_experiment(write(script, others, **keys)), scheduler)
            finished = planner.finish(planner.runs)
        tables = tables_of(finished, scheduler.store)
        outs = [
            o.stored.path / "out" for _, o in finished if o.stored and o.stored.manifest.command
        ]
        return SimpleNamespace(
            **metadata_of_runs(finished),
            tables=tables,
            scores=tables.scores["score"].round(2).tolist(),
            trained=scheduler.counts(finished).trained,
            said=" ".join(said),
            outs=outs,
            seen=[json.loads((out / "seen.txt").read_text()) for out in outs],
        )

    return SimpleNamespace(folder=folder, write=write, run=run)


def test_scores_and_curves_come_from_the_log(lab):
    done = lab.run(n_fit=2)
    assert done.scores == [3, 3]
    assert done.tables.scores["steps"].tolist() == [1000, 1000]
    assert done.tables.episodes["step"].tolist() == list(range(10, 1001, 10)) * 2
    assert done.tables.episodes["length"].isna().all()
    first, second = done.seen
    assert first["argv"][::2] == ["NotInstalled-v7", "1000"]
    assert first["argv"][1] != second["argv"][1]
    assert first["cwd"] == str(done.outs[0])
    assert "the script's own account" in done.notes[0]
    assert "training" in done.notes[0]


def test_a_value_stays_one_argument(lab):
    (lab.folder / "net.yml").write_text("")
    values = {"level": 1, "text": "a b; rm -r $HOME '{seed}'", "sizes": [64, 64], "big": 1e6}
    command = COMMAND + " {text} --sizes={sizes} {big} {{seed}} --net=net.yml helper {out}"
    done = lab.run({"command": command, "init_kwargs": values})
    assert done.seen[0]["argv"][4:] == [
        values["text"],
        "--sizes=[64, 64]",
        "1000000",
        "{seed}",
        f"--net={lab.folder / 'net.yml'}",
        "helper",
        str(done.outs[0]),
    ]


@settings(max_examples=50, derandomize=True)
@given(st.text())
def test_a_value_is_never_read_for_placeholders(text):
    assert filled("--name={name}", {"name": text}) == f"--name={text}"


def test_text_is_split_as_a_shell_would():
    command = yaml.safe_load("""command: python 'my train.py' --a "b c" \\\n  --d""")
    assert AgentSpec.parse(command).command == ("python", "my train.py", "--a", "b c", "--d")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"command": COMMAND + " {levl}"}, r"nothing fills \{levl\}. Did you mean 'level'"),
        ({"init_kwargs": {"level": 1, "lr": 2}}, r"no \{lr\}"),
        ({"command": COMMAND + " > log.txt"}, "no shell runs it"),
        ({"command": "GPU=1 " + COMMAND}, "start with: env GPU=1"),
        ({"command": COMMAND + " 'open"}, "no closing quotation"),
        ({"command": COMMAND.replace("train", "trian")}, "no file 'trian.py'.*'train.py'"),
        ({"command": COMMAND.replace("python", "pyhton")}, "no program 'pyhton'"),
        ({"command": COMMAND.removeprefix("python ")}, "Name its interpreter"),
        ({"command": COMMAND + " {episodes}"}, "needs a budget in episodes"),
        ({"agent_class": "ppo"}, "either `agent_class` or `command`"),
        ({"wrappers": ["a.B"]}, "a script does not take"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(lab, script, message):
    with pytest.raises(UserError, match=f"agents.mine.*{message}"):
        lab.run(script)
    assert not (lab.folder.parent / "out").exists()


@pytest.mark.parametrize(
    ("habit", "cause"),
    [("crashes", "exit status 1"), ("is silent", "no returns"), ("gives up", "100 of 1,000")],
)
def test_a_failed_run_is_shown_with_its_output_and_tried_again(lab, monkeypatch, habit, cause):
    monkeypatch.setenv("HABIT", habit)
    [failure] = lab.run().failures
    assert cause in failure.message
    assert "getting ready" in failure.message
    monkeypatch.delenv("HABIT")
    assert lab.run().scores == [3]


def test_only_what_the_script_used_retrains_it(lab):
    (lab.folder / "gain.txt").write_text("2")
    reads = "import pathlib; GAIN = int(pathlib.Path(__file__).with_name('gain.txt').read_text())"
    assert lab.run().trained == 1
    (lab.folder / "train.py").write_text(TRAIN + "# a comment")
    assert lab.run(n_sim=3, eval_every=7).trained == 0
    (lab.folder / "helper.py").write_text(reads)
    done = lab.run()
    assert done.scores == [6]
    assert "helper.py has changed" in done.said
    (lab.folder / "gain.txt").write_text("4")
    assert lab.run().scores == [12]
    (lab.folder / "train.py").write_text(TRAIN.replace("float(level)", "-float(level)"))
    assert lab.run().scores == [-12]


def test_modules_are_followed_even_where_python_cannot_be_watched(lab):
    (lab.folder / "run.sh").write_text(f'{sys.executable} -E "$(dirname "$0")/train.py" "$@"')
    script = {"command": COMMAND.replace("python train.py", "sh run.sh")}
    assert lab.run(script).scores == [3]
    (lab.folder / "helper.py").write_text("GAIN = 2")
    assert lab.run(script).scores == [6]


def test_a_log_that_was_left_beside_the_experiment_is_not_overwritten(lab):
    (lab.folder / "old.csv").write_text("precious")
    (lab.folder / "train.py").write_text(TRAIN.replace('"log.csv"', "rest[0]"))
    [failure] = lab.run({"command": COMMAND + " old.csv"}).failures
    assert "Write {out}/old.csv" in failure.message
    assert (lab.folder / "old.csv").read_text() == "precious"
    assert lab.run({"command": COMMAND + " {out}/old.csv"}).scores == [3]


def test_a_model_that_was_left_beside_the_experiment_is_not_overwritten(lab):
    (lab.folder / "model.pt").write_text("precious")
    (lab.folder / "train.py").write_text(TRAIN + 'open(rest[0], "w").write("new")')
    assert "{out}/model.pt" in lab.run({"command": COMMAND + " model.pt"}).failures[0].message
    assert (lab.folder / "model.pt").read_text() == "precious"


def test_the_experiments_returns_do_not_relabel_a_scripts_tag(lab):
    keys = {"others": {"random": None}, "train_env": "CartPole-v1", "returns": "evaluation"}
    done = lab.run({"logs": {"tag": "episode_return"}}, **keys)
    assert "scores of mine are training returns" in done.withheld[0].reason


@pytest.mark.parametrize(("logged", "is_one_run"), [("step % 70", True), ("-200", False)])
def test_a_script_that_ignores_its_seed_names_no_winner(lab, logged, is_one_run):
    varied = "float(level) * helper.GAIN + int(seed) % 1000 * 1e-6"
    (lab.folder / "train.py").write_text(TRAIN.replace(varied, logged))
    assert ["use its seed" in each.reason for each in lab.run(n_fit=2).withheld] == [
        True
    ] * is_one_run


def test_an_early_evaluation_is_not_taken_for_the_final_score(lab):
    early = 'open("eval.csv", "w").write("step,eval_return\\n0,1\\n")'
    (lab.folder / "train.py").write_text(TRAIN + early)
    assert "evaluation returns in its log stop at 0" in lab.run().failures[0].message
    assert lab.run({"logs": {"returns": "training"}}).scores == [3]


def test_a_better_logs_setting_trains_nothing(lab):
    assert lab.run({"logs": {"tag": "reward"}}).failures
    done = lab.run({"logs": {"tag": "episode_return"}})
    assert (done.scores, done.trained) == ([3], 0)
    done = lab.run({"logs": {"tag": "episode_return", "returns": "evaluation"}})
    assert (done.trained, len(done.tables.evaluations), len(done.tables.episodes)) == (0, 100, 0)
    assert len(lab.run({"logs": {"tag": "episode_return"}}).tables.episodes) == 100


def test_training_returns_are_not_ranked_against_evaluations(lab):
    keys = {"others": {"random": None}, "train_env": "CartPole-v1"}
    assert "returns: training" in lab.run(**keys).withheld[0].reason
    done = lab.run(**keys, returns="training")
    assert (done.withheld, done.trained) == ([], 0)
    returns = done.tables.episodes.query("agent == 'random'")["return"]
    assert done.scores[1] == round(returns.tail(-(-len(returns) // 10)).mean(), 2)


def test_a_script_cannot_know_a_tasks_params(lab):
    task = {"id": "CartPole-v1", "params": {"max_episode_steps": 20}}
    keys = {"others": {"random": None}, "train_env": task, "returns": "training"}
    assert "same_task" in lab.run(**keys).withheld[0].reason
    assert not lab.run({"same_task": True}, **keys).withheld
    second = {"other": {"command": COMMAND, "init_kwargs": {"level": 4}}}
    assert "max_episode_steps=20" in lab.run(**keys | {"others": second}).withheld[0].reason
    cut = keys | {"train_env": "CartPole-v1", "horizon": 9}
    assert "cut after 9 steps" in lab.run(**cut).withheld[0].reason


def test_a_script_without_a_seed_is_one_run(lab):
    done = lab.run({"command": COMMAND.replace("{seed}", "1")}, n_fit=2)
    assert "no {seed}" in done.said
    assert "one run" in done.withheld[0].reason


@pytest.mark.slow
def test_grids_and_searches_reach_the_command(lab):
    assert lab.run({"init_kwargs": {}, "grid": {"level": [1, 2]}}).scores == [1, 2]
    tuning = {"n_trials": 3, "n_fit": 1, "sampler_method": "grid", "n_confirm": 0}
    assert lab.run({"search": {"level": [4, 9, 2]}}, tuning=tuning).scores == [9]


def test_check_tries_a_small_budget(lab, monkeypatch):
    [group] = groups_of(load_experiment(lab.write(budget={"steps": 10**9})))
    assert "training episodes" in try_briefly(group)[1]
    monkeypatch.setenv("HABIT", "crashes")
    with pytest.raises(UserError, match="no such layer"):
        try_briefly(group)


def test_a_machine_without_the_project_is_sent_the_source(lab, tmp_path):
    with Scheduler(RunOptions(output_dir=tmp_path / "out")) as scheduler:
        [run] = RunPlanner(load_experiment(lab.write()), scheduler).runs
        task = remote.pack(Job(run), scheduler.store)
    [(name, content)] = task.shared_files.items()
    Session.keep(SimpleNamespace(folder=tmp_path, _lock=nullcontext()), {name: content()})
    shutil.rmtree(lab.folder)
    channel = SimpleNamespace(send=task.store, stop_requested=lambda: False)
    outcome = task.end(task.function(channel, tmp_path / "there", {name: tmp_path / name}))
    task.close()
    assert outcome.scores.score == pytest.approx(3, abs=0.01)
    assert {each.name for each in outcome.inputs} == {"train.py", "helper.py"}
    assert (outcome.stored.path / "out" / "log.csv").exists()


@pytest.mark.slow
def test_each_worker_gets_one_gpu(lab, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    done = lab.run(n_fit=4, on={"devices": "0+2"})
    assert {each["gpu"] for each in done.seen} == {"4", "6"}
    assert lab.run(n_fit=4, on={"devices": 1}).trained == 0


@pytest.fixture
def pids(tmp_path, monkeypatch):
    monkeypatch.setenv("HABIT", "lingers")
    monkeypatch.setenv("PIDS", str(file := tmp_path / "pids"))
    return lambda: file.exists() and list(map(int, file.read_text().split()))


@pytest.mark.slow
def test_a_time_limit_leaves_no_process_and_curves_are_live(lab, pids):
    curves = []
    listener = Listener()
    listener.progressed = lambda job, progress: curves.append(progress.curves)
    [failure] = lab.run(time_limit=4, listener=listener).failures
    assert "time_limit" in failure.message
    wait_until(lambda: all(map(has_ended, pids())), "the script's processes ended")
    assert curves[-1]["train_return"][0] == (10, pytest.approx(3, abs=0.01))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize(
    ("launcher", "sent"),
    [("joblib", signal.SIGINT), ("sequential", signal.SIGINT), ("sequential", 9)],
)
def test_an_interrupt_or_a_kill_leaves_no_process(lab, project, pids, launcher, sent):
    with project.start(experiment=lab.write(), launcher=launcher) as command:
        started = wait_until(pids, "the script started")
        os.killpg(command.pid, sent)
        command.communicate()
    wait_until(lambda: all(map(has_ended, started)), "the script's processes ended")
