"""Exporting a result, and reproducing it where nothing of the original is left."""

import io
import json
import math
import pickle
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.bundles.anonymity import Anonymity
from rlverdict.bundles.places import Places
from rlverdict.bundles.reproduce import Agreement, compare_run
from rlverdict.cli import cli
from rlverdict.engine.fitted import FittedAgents
from rlverdict.results.tables import scores_digest
from tests.project import ROOT, Project

slow = pytest.mark.slow
USER, VALUE = "adalovelace", "only-on-this-cluster"
TASK = """
import os
from pathlib import Path

import gymnasium as gym

from lab.noise import noise

HERE = Path(__file__).parent


class Paid(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, scale):
        self.pay = float((HERE / "pay.txt").read_text()) * float(Path(scale).read_text())
        self.pay += len(os.listdir(HERE / "levels"))
        self.site = os.environ.get("SITE")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay * (1 + int(action)) + noise(self.np_random), True, False, {}
"""
BROKEN = """
import os

from rlverdict.agents import RandomAgent


class Broken(RandomAgent):
    def advance(self, *args, **kwargs):
        raise OSError(f"{os.environ.get('USER')} cannot reach {os.environ.get('SITE')}: {__file__}")
"""
SCRIPT = """
import random, sys
random.seed(sys.argv[1])
rows = (f"{step},{random.random()}" for step in range(4, 21, 4))
print("step,return", *rows, sep="\\n", file=open("log.csv", "w"))
"""
SMALL = """
n_fit: 3
n_sim: 3
budget: {steps: 100}
train_env: CartPole-v1
agents: {a: {agent_class: random}, b: {agent_class: random}}
"""


def call(*arguments, exit_code=0):
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done.output


def export(project, *more, exit_code=0):
    to = project.folder / "study.zip"
    said = call(
        "export",
        "study",
        "--to",
        to,
        "--output-dir",
        project.output_dir,
        *more,
        exit_code=exit_code,
    )
    return to, said


def edit(bundle, name, change):
    with zipfile.ZipFile(bundle) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    if name.endswith(".parquet"):
        edited = change(pd.read_parquet(io.BytesIO(members[name]))).to_parquet()
    else:
        edited = change(members[name].decode()).encode()
    assert edited != members[name]
    with zipfile.ZipFile(bundle, "w") as archive:
        for each, data in (members | {name: edited}).items():
            archive.writestr(each, data)


@slow
@pytest.mark.drawn
def test_a_bundle_is_anonymous_and_reproduces_without_its_source(project, monkeypatch, tmp_path):
    for name, value in {"USER": USER, "LOGNAME": USER, "SITE": VALUE}.items():
        monkeypatch.setenv(name, value)
    home = tmp_path / USER
    project = Project(home / "my study")
    files = {"task.py": TASK, "broken.py": BROKEN, "train.py": SCRIPT, "pay.txt": "2"}
    files |= {"lab/__init__.py": "", "lab/noise.py": "def noise(rng):\n    return rng.random()"}
    files |= {"levels/one": "unread", "notes.txt": "unused", "../scale.txt": "3", "map.xml": "<a/>"}
    for name, text in files.items():
        project.write(text, name)
    project.write(f"""
        n_fit: 2
        n_sim: 2
        eval_horizon: 1
        returns: training
        budget: {{steps: 20}}
        depends_on: [map.xml]
        train_env: {{constructor: task.Paid, params: {{scale: {home / "scale.txt"}}}}}
        tuning: {{n_trials: 2, n_fit: 1, n_confirm: 0}}
        agents:
          q: {{agent_class: q_learning, search: {{gamma: [0.5, 0.9]}}}}
          broken: {{agent_class: broken.Broken, tune: false}}
          mine: {{command: "{sys.executable} train.py {{seed}}", same_task: true, tune: false}}
    """)
    project.run(exit_code=1)
    assert USER in (project.result_dir / "report.html").read_text()
    bundle, said = export(project, "--policies")
    assert "project/lab/noise.py" in said and "notes.txt" not in said and "$SITE" in said
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert members["project/levels/one"] == b"" and members["project/map.xml"] == b"<a/>"
    assert f"\npandas=={pd.__version__}\n" in members["requirements.txt"].decode()
    assert {"result/report.html", "result/figures/scores.pdf"} <= members.keys()
    for name, data in members.items():
        for secret in (USER, VALUE, str(tmp_path), sys.prefix, str(ROOT)):
            assert secret.encode() not in name.encode() + data, name

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.move(bundle, elsewhere)
    shutil.rmtree(home)
    command = [sys.executable, "-m", "rlverdict", "reproduce", "study.zip", "--all", "--n-jobs=1"]
    done = subprocess.run(
        command, cwd=elsewhere, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "A bundle is code" in done.stderr and "6 of 6 runs" in done.stdout
    assert "Reproduced: 10 identical." in done.stdout and "differ:\n  none" in done.stdout
    assert [path.name for path in elsewhere.iterdir()] == ["study.zip"]


@pytest.fixture
def bundle(project):
    project.write(SMALL)
    project.run(n_fit=2)
    project.run()  # a second look, which the tables must still count
    return export(project, "--policies")[0]


@slow
def test_changed_tables_scores_and_versions_are_named(bundle):
    assert "The tables hold: 4 identical" in call("reproduce", bundle, "--tables-only")
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(bundle.parent / "opened")
    [folder] = bundle.parent.glob("opened/policies/a*/*/0")
    assert FittedAgents([folder])[0].policy([0, 0, 0, 0]) in (0, 1)

    def older(text):
        content = json.loads(text)
        content["versions"]["numpy"], content["hardware"]["processor"] = ["1.0"], ["Z80"]
        return json.dumps(content)

    edit(bundle, "bundle.json", older)
    said = call("reproduce", bundle, "--sample=1", "--n-jobs=1")
    assert "2 of 6 runs" in said and "numpy: 1.0 in the bundle" in said and "Z80" in said
    edit(bundle, "result/pairs.csv", lambda text: text.replace("undecided", "better"))
    said = call("reproduce", bundle, "--tables-only", exit_code=1)
    assert "pairs.csv: different (first in line 2)" in said and "summary.csv: identical" in said
    edit(
        bundle, "experiment.json", lambda t: t.replace('"eval_horizon": null', '"eval_horizon": 1')
    )
    edit(bundle, "result/scores.csv", lambda text: text.replace("0,ok,", "0,ok,100", 1))
    edit(bundle, "result/scores.csv", lambda text: text + "b,CartPole-v1,7,ok,500.0,100\n")
    said = call("reproduce", bundle, "--all", "--n-jobs=1", exit_code=1)
    assert "run 7: different (only one of" in said
    assert "edited after the runs" in said and "a on CartPole-v1, run 0: different (100" in said


@slow
def test_a_score_or_a_curve_that_the_run_does_not_give_is_different(bundle, project):
    scores = project.table("scores")
    before = scores_digest(scores)
    scores.loc[0, "score"] += 0.01
    edit(bundle, "result/scores.csv", lambda text: scores.to_csv(index=False))
    edit(bundle, "result/result.json", lambda text: text.replace(before, scores_digest(scores)))

    def steeper(rows):
        rows.loc[(rows["agent"] == "b") & (rows["run"] == 1) & (rows["step"] < 50), "return"] += 99
        return rows

    edit(bundle, "result/evaluations.parquet", steeper)
    said = call("reproduce", bundle, "--all", "--n-jobs=1", exit_code=1)
    assert "a on CartPole-v1, run 0: different (" in said
    assert "b on CartPole-v1, run 1: different (" in said and "run 2: different" not in said


@slow
def test_a_zoo_file_is_packed_and_a_user_may_be_named_like_a_column(project, monkeypatch):
    monkeypatch.setenv("LOGNAME", "low")
    project.write("default: {gamma: 0.5}", "zoo.yml")
    agents = "agents: {a: {agent_class: q_learning, zoo: zoo.yml}, b: {agent_class: random}}"
    project.write(f"n_fit: 2\nbudget: {{steps: 20}}\ntrain_env: FrozenLake-v1\n{agents}")
    project.run()
    bundle = export(project)[0]
    (project.folder / "zoo.yml").unlink()
    assert "Reproduced: 8 identical" in call("reproduce", bundle, "--n-jobs=1")


@slow
def test_a_variable_that_only_a_failed_run_read_is_hidden_too(project, monkeypatch):
    monkeypatch.setenv("SITE", VALUE)
    project.write(BROKEN, "unreachable.py")
    project.write(SMALL.replace("b: {agent_class: random", "b: {agent_class: unreachable.Broken"))
    project.run(exit_code=1)
    monkeypatch.delenv("SITE")  # as in another shell
    with zipfile.ZipFile(export(project)[0]) as archive:
        assert b"OSError (its text is left out" in archive.read("result/result.json")
        assert not any(VALUE.encode() in archive.read(name) for name in archive.namelist())


@slow
def test_another_error_does_not_reproduce_a_failure(project):
    reads = 'open(__file__ + ".json").close(); raise KeyError'
    project.write(BROKEN.replace("raise OSError", reads), "reading.py")
    project.write("{}", "reading.py.json")
    project.write(SMALL.replace("b: {agent_class: random", "b: {agent_class: reading.Broken"))
    project.run(exit_code=1, n_fit=1)
    said = call("reproduce", export(project)[0], "--n-jobs=1", exit_code=1)
    assert "KeyError in the bundle, and here: FileNotFoundError" in " ".join(said.split())


@slow
def test_export_refuses_code_that_has_changed_or_that_names_its_author(project, monkeypatch):
    monkeypatch.setenv("LOGNAME", USER)
    code = f"# By {USER}\nfrom rlverdict.agents import RandomAgent\nclass Mine(RandomAgent): pass"
    project.write(code, "mine.py")
    project.write(SMALL.replace("b: {agent_class: random", "b: {agent_class: mine.Mine"))
    assert "no finished result 'study'" in export(project, exit_code=1)[1]
    project.run()
    bundle, said = export(project, exit_code=1)
    assert f"project/mine.py holds the name {USER}" in said and not bundle.exists()
    export(project, "--not-blind")
    project.write(code + "\nx = 1", "mine.py")
    assert "no longer what the result shows" in export(project, "--not-blind", exit_code=1)[1]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..\\x", "C:/x", "link"])
def test_an_archive_whose_paths_leave_its_folder_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("bundle.json", "{}")
        member = zipfile.ZipInfo(name)
        member.external_attr = (stat.S_IFLNK << 16) * (name == "link")
        archive.writestr(member, "..")
    assert "leads out of its folder" in call("reproduce", tmp_path / "a.zip", exit_code=1)


def test_an_archive_that_is_too_large_or_no_bundle_is_refused(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(3_000_000))
    assert "3 MB, and the limit is 2 MB" in call("reproduce", path, "--max-size=2", exit_code=1)
    assert "has no bundle.json" in call("reproduce", path, exit_code=1)
    path.write_bytes(path.read_bytes()[:100])
    assert "cannot be unpacked" in call("reproduce", path, exit_code=1)


@pytest.mark.parametrize(
    ("old", "new", "is_same_training", "expected"),
    [
        (2, 2, True, "IDENTICAL"),
        (2, 2, False, "WITHIN_SPREAD"),
        (2, 5.9, False, "WITHIN_SPREAD"),
        (2, 6.1, False, "DIFFERENT"),
        (1000, 2, True, "DIFFERENT"),
        (2, math.nan, False, "DIFFERENT"),
    ],
)
def test_a_run_is_judged_by_the_spread_of_the_others(old, new, is_same_training, expected):
    """1, 2 and 3 have a standard deviation of 1."""
    group = pd.DataFrame({"run": range(4), "status": "ok", "score": [old, 1, 2, 3]})
    status = "failed" if math.isnan(new) else "ok"
    assert compare_run(group, 0, status, new, is_same_training)[0] is Agreement[expected]


names = st.text("abcXYZ019_.-", min_size=1, max_size=6)


@given(st.sampled_from(['File "', "at ", "=", "(", "file://"]), st.lists(names, max_size=3))
def test_no_folder_of_an_absolute_path_survives(tmp_path_factory, before, folders):
    anonymity = Anonymity(Places(tmp_path_factory.getbasetemp()), ())
    text = f"{before}{'/'.join(['/home', 'some one', *folders, 'f.py'])}, in ALE/Pong-v5"
    assert anonymity.leak_in(text.encode())
    assert anonymity.cleaned(text) == f"{before.removeprefix('file://')}…/f.py, in ALE/Pong-v5"


@given(st.integers(1, 200), st.sampled_from([str, Path]))
def test_a_path_in_a_pickle_is_found(tmp_path_factory, length, kind):
    anonymity = Anonymity(Places(tmp_path_factory.getbasetemp()), ())
    assert anonymity.leak_in(pickle.dumps({"log": kind("/home/ada/" + "x" * length)}))
    assert not anonymity.leak_in(pickle.dumps(["a", "home", "ada", kind("home/" + "x" * length)]))
