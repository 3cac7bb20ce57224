"""A run depends on what it really used, and on nothing else.

The toy agent's score is the reward that it met in training, so a stale run shows in the score.
"""

import base64
import hashlib
import importlib
import json
import os
import shutil
import sys
import textwrap

import gymnasium as gym
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.store import revisions
from rlverdict.store.inputs import watching
from rlverdict.store.inputs.values import Checker, Project, file_digest
from rlverdict.store.user_code import forget_modules
from tests.project import used_in

pytestmark = pytest.mark.slow

PAYING = """
import functools, json, os, subprocess, sys
from pathlib import Path
import gymnasium as gym
import numpy as np
from rlverdict.agents import Agent
{top}

class Pays(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Box(-np.inf, np.inf, ())

    def __init__(self, given=None, is_test=False):
        self.is_test = is_test
        self.reward = {evaluation} if is_test else {reward}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        {step}
        return 0, float(action) + self.reward, True, False, {{}}

class Remembers(Agent):
    met = 0.0
    def act(self, observation, h):
        return np.float32(0)
    def learn(self, step):
        self.met = {learnt}
    def policy(self, observation, h=0):
        return np.float32(self.met)
"""
READ = "json.loads(Path('rewards.json').read_text())"


class Lab:
    def __init__(self, study):
        self.study, self.folder = study, study.folder
        study.settings = {
            "n_fit": 2,
            "n_sim": 1,
            "horizon": 1,
            "budget": {"steps": 4},
            "eval_every": 0,
            "train_env": {"constructor": "paying.Pays"},
            "eval_env": {"constructor": "paying.Pays", "params": {"is_test": True}},
            "agents": {"mine": {"agent_class": "paying.Remembers"}},
        }
        self.settings = study.settings
        self.write("rewards.json", "1")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def code(self, reward="1", top="", step="", learnt="step.reward", evaluation="0"):
        parts = {"top": top, "step": step, "learnt": learnt, "evaluation": evaluation}
        self.write("paying.py", PAYING.format(reward=reward, **parts))

    def run(self, **changes):
        """The scores, and the number of runs trained."""
        self.done = done = self.study.run(**changes)
        assert [outcome.failure for outcome in done.outcomes if outcome.failure] == []
        return set(done.tables.scores["score"]), done.counts.get("trained", 0)

    def follows(self, edit, named, **changes):
        """`edit(k)` makes the reward k. The runs must follow it, and find the old ones again."""
        edit(1)
        assert [self.run(**changes), self.run(**changes)] == [({1}, 2), ({1}, 0)]
        edit(5)
        assert self.run(**changes) == ({5}, 2)
        [said] = self.done.remarks
        assert said.startswith("Redoing 2 runs of mine: ") and named in said
        assert self.run(**changes) == ({5}, 0)
        edit(1)
        assert self.run(**changes) == ({1}, 0)

    def editing(self, name, text="{}"):
        return lambda k: self.write(name, text.replace("{}", str(k)))


@pytest.fixture
def lab(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered = dict(gym.registry)
    yield Lab(study)
    forget_modules(used_in(study.folder))
    gym.registry.clear()
    gym.registry.update(registered)


@pytest.mark.parametrize(
    ("top", "reward"),
    [
        ("", READ),
        ("", "json.load(open(Path(__file__).with_name('rewards.json')))"),
        ("", "float(np.loadtxt('rewards.json'))"),
        (f"K = {READ}", "K"),
        (f"@functools.cache\ndef k(): return {READ}", "k()"),
        (f"KEPT = {{}}\ndef k():\n if not KEPT: KEPT[0] = {READ}\n return KEPT[0]", "k()"),
        (f"class C:\n k = None\ndef k():\n C.k = C.k or {READ}\n return C.k", "k()"),
    ],
    ids=["opened", "beside", "by numpy", "at import", "cached", "in a global", "in a class"],
)
def test_a_file_that_is_read(lab, top, reward):
    lab.code(reward, top)
    lab.follows(lab.editing("rewards.json"), "rewards.json has changed")


@pytest.mark.parametrize(
    "top", [f"K = {READ}\ndef k(): return K", f"k = functools.cache(lambda: {READ})"]
)
def test_each_run_of_a_worker_inherits_what_was_read_once(lab, top):
    lab.code("k()", top)
    lab.settings["agents"]["other"] = {"agent_class": "paying.Remembers"}
    assert lab.run(n_jobs=1) == ({1}, 4)
    lab.write("rewards.json", "5")
    assert lab.run() == ({5}, 4)


def test_a_run_inherits_nothing_from_its_neighbour(lab):
    lab.code(learnt="self.k()")
    with (lab.folder / "paying.py").open("a") as file:
        file.write(f"class Reads(Remembers):\n def k(self): return {READ}\n")
        file.write("class Knows(Remembers):\n def k(self): return 2\n")
    lab.settings["agents"] = {"reads": "paying.Reads", "knows": "paying.Knows"}
    lab.run()
    lab.write("rewards.json", "5")
    assert lab.run() == ({5, 2}, 2)


def test_a_file_that_was_absent(lab):
    lab.code("k()", "def k():\n try: return int(open('extra').read())\n except OSError: return 1")
    path = lab.folder / "extra"
    lab.follows(lambda k: path.write_text("5") if k == 5 else path.unlink(True), "extra")


def test_a_folder_that_is_listed(lab):
    def edit(k):
        shutil.rmtree(lab.folder / "levels", ignore_errors=True)
        for level in range(k):
            lab.write(f"levels/{level}.txt", "")

    lab.code("len(list(Path('levels').glob('*.txt')))")
    lab.follows(edit, "the list of files in levels")


def test_a_file_that_a_setting_names_and_compiled_code_reads(lab):
    lab.code("unseen(given)", "import pyarrow\nunseen = lambda f: int(pyarrow.OSFile(f).read())")
    lab.settings["train_env"]["params"] = {"given": "rewards.json"}
    lab.follows(lab.editing("rewards.json"), "rewards.json")


def test_a_module_that_is_found_through_an_added_path(lab):
    lab.code("far.K", "sys.path.insert(0, str(Path(__file__).parent / 'lib'))\nimport far")
    lab.follows(lab.editing("lib/far.py", "K = {}"), "lib/far.py")


@pytest.mark.parametrize(
    "reward",
    [
        "importlib.import_module('fa' + 'r').K",
        "__import__('fa' + 'r').K",
        "runpy.run_path('far' + '.py')['K']",
    ],
)
def test_a_module_that_is_loaded_by_a_computed_name(lab, reward):
    lab.code(reward, "import importlib, runpy")
    lab.follows(lab.editing("far.py", "K = {}"), "far.py")


INNER = "from paying import Pays\nclass Inner(Pays):\n def __init__(self): self.reward = {}"


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_entry_point_behind_a_make_in_the_constructor(lab):
    lab.code("gym.make('Inner-v0').unwrapped.reward", "gym.register('Inner-v0', 'inner:Inner')")
    lab.follows(lab.editing("inner.py", INNER), "inner.py")


def test_the_entry_point_of_an_id_given_to_gym_make(lab):
    lab.code()
    gym.register("Inner-v0", "inner:Inner")
    lab.settings["train_env"] = {
        "constructor": "rlverdict.envs.gym_make",
        "params": {"id": "Inner-v0"},
    }
    lab.follows(lab.editing("inner.py", INNER), "inner.py")


def test_a_setting_in_the_package_around_a_module(lab):
    lab.code("given")
    lab.write(
        "pkg/env.py", "import sys, paying\ndef make(): return paying.Pays(sys.modules['pkg'].K)"
    )
    lab.settings["train_env"] = {"constructor": "pkg.env.make"}
    lab.follows(lab.editing("pkg/__init__.py", "K = {}"), "pkg/__init__.py")


def test_the_order_of_a_mapping_counts_but_not_that_of_arguments(lab):
    def edit(k):
        given = {"a": 1, "b": 5} if k == 1 else {"b": 5, "a": 1}
        lab.settings["train_env"]["params"] = {"given": given, "is_test": False}

    lab.code("next(iter(given.values()))")
    lab.follows(edit, "env.params.given")
    lab.settings["train_env"]["params"] = {"is_test": False, "given": {"a": 1, "b": 5}}
    assert lab.run() == ({1}, 0)


def install(lab, name, source, version="1.0", origin=None):
    """As pip would, into a folder of packages of the test's own."""
    site = lab.folder / "site-packages"
    for earlier in site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(earlier)
    lab.write(f"site-packages/{name}/__init__.py", source)
    code = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode().rstrip("=")
    info = f"site-packages/{name}-{version}.dist-info"
    lab.write(f"{info}/RECORD", f"{name}/__init__.py,sha256={code},{len(source)}\n")
    if origin:
        lab.write(f"{info}/direct_url.json", json.dumps({"url": "file:///x", origin: {}}))
    if str(site) not in sys.path:
        sys.path.append(str(site))
    importlib.invalidate_caches()


@pytest.mark.parametrize("origin", [None, "dir_info", "vcs_info"])
def test_a_package_of_the_users_that_is_installed(lab, origin):
    def edit(k):
        install(lab, f"rates_{origin}", f"K = {k}", origin=origin)
        if origin is None:  # copied there, so that no distribution owns it
            shutil.rmtree(lab.folder / "site-packages/rates_None-1.0.dist-info")

    lab.code(f"rates_{origin}.K", f"import rates_{origin}")
    lab.follows(edit, f"rates_{origin}")


def test_a_library_that_is_edited_in_place(lab):
    install(lab, "patched", "K = 1")
    lab.code("patched.K", "import patched")
    assert lab.run(n_jobs=1) == ({1}, 2)
    lab.write("site-packages/patched/__init__.py", "K = 5")
    assert [lab.run(n_jobs=1), lab.run(n_jobs=1)] == [({5}, 2), ({5}, 0)]
    sys.modules.pop("patched")


def test_an_upgrade_retrains_nothing_but_a_mixture_is_named(lab, project):
    install(lab, "simulator", "K = 1")
    lab.code("simulator.K", "import simulator")
    lab.study.write()
    project.run(launcher="joblib", n_jobs=1)
    assert not [note for note in project.record()["notes"] if "versions" in note]
    install(lab, "simulator", "K = 1\nFASTER = True", version="2.0")
    project.run(launcher="joblib", n_jobs=1, n_fit=3)
    assert project.record()["runs"] == {"trained": 1, "reused": 2, "failed": 0}
    assert "simulator (1.0 and 2.0)" in (project.result_dir / "report.html").read_text()
    sys.modules.pop("simulator")


@pytest.mark.parametrize(
    ("top", "reward"),
    [
        ("", "int(os.environ.get('PAY', 1))"),
        ("K = int(os.getenv('PAY', 1))", "K"),
        ("", "5 if 'PAY' in os.environ else 1"),
        ("os.environ.setdefault('PAY', '1')", "int(os.environ['PAY'])"),
    ],
)
def test_a_variable(lab, monkeypatch, top, reward):
    def edit(k):
        monkeypatch.setenv("PAY", "5")
        if k == 1:
            monkeypatch.delenv("PAY")

    lab.code(reward, top)
    lab.follows(edit, "the variable PAY")


def test_a_variable_is_stored_as_a_digest_and_copying_all_reads_none(lab, monkeypatch):
    lab.code("len(os.environ['SECRET']) + 0 * len({**os.environ, **os.environ.copy()})")
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.setenv("UNREAD", "a")
    lab.run()
    monkeypatch.setenv("UNREAD", "b")
    assert lab.run() == ({7}, 0)
    assert not any(b"hunter2" in p.read_bytes() for p in lab.study.files("*") if p.is_file())


@pytest.mark.parametrize(
    "launch",
    [
        "subprocess.run([sys.executable, '-S', 'train' + '.py', out])",
        "subprocess.run([sys.executable, '-SB', '-m', 'train', out])",
        "os.system(f'{sys.executable} -S train.py {out}')",
    ],
)
def test_a_script_that_is_launched(lab, launch):
    top = f"def train(out='result.txt'):\n {launch}\n return int(open(out).read())"
    lab.code(top=top, learnt="self.met or train()")
    script = "import sys; open(sys.argv[1], 'w').write('{}')"
    lab.follows(lab.editing("train.py", script), "train.py has changed")
    assert lab.done.stored.manifest.warnings == []


def test_a_stale_checkpoint_is_not_continued(lab):
    lab.code(READ, learnt="self.met or step.reward")
    lab.run()
    lab.write("rewards.json", "5")
    assert lab.run(budget={"steps": 8}) == ({5}, 2)


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_what_only_the_evaluation_reads_only_rescores(lab, n_jobs):
    lab.code(evaluation=READ)
    assert lab.run(n_jobs=n_jobs) == ({2}, 2)
    lab.write("rewards.json", "5")
    assert lab.run() == ({6}, 0)
    assert lab.done.remarks == ["Scoring mine again: rewards.json has changed."]


@pytest.mark.parametrize("owner", ["experiment", "agent", "environment"])
@pytest.mark.parametrize("pattern", ["unseen/k.txt", "unseen", "**/*.txt"])
def test_depends_on_covers_what_cannot_be_seen(lab, owner, pattern):
    lab.code("int(pyarrow.OSFile('unseen' + '/k.txt').read())", "import pyarrow")
    owners = {"agent": lab.settings["agents"]["mine"], "environment": lab.settings["train_env"]}
    owners.get(owner, lab.settings)["depends_on"] = pattern
    lab.follows(lab.editing("unseen/k.txt"), "unseen/k.txt has changed")


def test_a_dependency_that_matches_nothing_is_refused_at_its_line(lab, project):
    lab.code()
    lab.settings["agents"]["mine"]["depends_on"] = ["reward.json"]
    lab.study.write()
    said = project.run(exit_code=1)
    assert "study.yml, line" in said and "agents.mine.depends_on: no file matches" in said


def test_ignore_inputs_lets_stored_runs_stand(lab, monkeypatch):
    lab.code(f"{READ} + len(os.getenv('JOB_ID', ''))")
    lab.run()
    lab.write("rewards.json", "5")
    monkeypatch.setenv("JOB_ID", "7")
    assert lab.run(ignore_inputs=["*.json", "$JOB_*"]) == ({1}, 0)


@pytest.mark.parametrize(
    "log",
    [
        "open('log.txt', 'a').write('x'); open('log.txt').read()",
        "os.makedirs('logs', exist_ok=True); open(f'logs/{len(os.listdir(\"logs\"))}', 'w')",
        "p = Path('log.txt'); p.write_text((p.read_text() if p.exists() else '') + 'x')",
    ],
    ids=["appended", "numbered", "rewritten"],
)
def test_a_log_that_the_environment_writes_is_no_input(lab, log):
    lab.code(step=log)
    lab.settings["train_env"]["params"] = {"given": "log.txt"}
    lab.run()
    assert [lab.run(n_fit=3), lab.run(n_fit=3)] == [({1}, 1), ({1}, 0)]
    assert lab.done.remarks == []


def test_a_file_that_is_read_and_then_rewritten_earns_a_warning(lab):
    lab.code(learnt=f"Path('rewards.json').write_text(str({READ}))")
    lab.run()
    assert "rewards.json changed during a run" in lab.done.stored.manifest.warnings[0]


def test_harmless_changes_are_free(lab):
    lab.code(f"{READ} * importlib.import_module('fa' + 'r').K", "import importlib")
    lab.write("far.py", "K = 1")
    lab.run()
    lab.write("far.py", '"""Rates."""\n\nK = (1)  # one\n')
    lab.write("unrelated.py", "K = 2")
    lab.write("rewards.json", "1")
    assert lab.run() == ({1}, 0)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_project_is_checked_where_it_now_is(lab, transfer, tmp_path_factory, monkeypatch):
    lab.code("json.load(open(Path(__file__).with_name('rewards.json')))")
    lab.run()
    lab.folder = lab.study.folder = tmp_path_factory.mktemp("elsewhere") / "project"
    transfer(os.getcwd(), lab.folder)  # noqa: PTH109
    lab.study.journal_file = lab.folder / "journal"
    monkeypatch.chdir(lab.folder)
    assert lab.run() == ({1}, 0)
    lab.write("rewards.json", "5")
    assert lab.run() == ({5}, 2)


@given(st.lists(st.sampled_from(["..", "a", "b c"]), max_size=3))
def test_an_input_names_the_file_that_it_was_made_from(tmp_path_factory, parts):
    root = tmp_path_factory.mktemp("up") / "x/y/z"
    path = root.joinpath(*parts, "file").resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("1")
    project = Project(root)
    read = project.input("file", str(path), file_digest(path))
    assert Checker(project).changed([read]) == []
    path.write_text("2")
    assert len(Checker(project).changed([read])) == 1


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_run_without_its_record_is_not_trusted(lab, damage):
    lab.code(READ)
    lab.run()
    for path in lab.study.files("inputs/[01]-*.json"):
        damage(path)
    lab.write("rewards.json", "5")
    assert lab.run() == ({5}, 2)


def test_an_edit_during_the_experiment_is_reported(lab, project):
    here = "Path(__file__).with_name('rewards.json')"
    spoil = f"os.system('echo 5 | tee {lab.folder}/rew*.json')"  # unseen, as an editor's is
    lab.code(f"int({here}.read_text())", learnt=spoil)
    lab.study.write(n_fit=1)
    project.run()
    assert "this machine now has: rewards.json" in " ".join(project.record()["notes"])


def test_an_edited_input_reopens_the_study(lab):
    lab.code(READ, learnt="step.reward")
    lab.settings["agents"]["mine"]["search"] = {"horizon": [1, 2]}
    lab.settings |= {"eval_horizon": 1, "tuning": {"n_trials": 2, "n_fit": 1, "n_confirm": 0}}
    lab.run()
    lab.write("rewards.json", "5")
    assert lab.run() == ({5}, 2)
    assert lab.done.remarks[0] == "Tuning mine again: rewards.json has changed."
    lab.write("rewards.json", "1")
    assert (lab.run(), len(lab.study.files("*.log"))) == (({1}, 0), 2)


def test_an_edited_input_redoes_an_off_policy_study(lab, project):
    lab.write(
        "scaled.py",
        """
        from pathlib import Path
        from rlverdict.envs import Counterexample
        class Scaled(Counterexample):
            def step(self, action):
                state, reward, *rest = super().step(action)
                k = int(Path(__file__).with_name("rewards.json").read_text())
                return state, k + 0 * reward, *rest
        """,
    )
    study = {
        "n_fit": 2,
        "n_sim": 1,
        "budget": {"steps": 20},
        "train_env": "scaled.Scaled",
        "offpolicy": {"objectives": "episodic"},
        "agents": {"ace": {"init_kwargs": {"alpha_a": 0.1, "alpha_w": 0.1, "eta": 1, "lambda": 0}}},
    }
    project.write(yaml.safe_dump(study))

    def run(**params):
        said = project.run("offpolicy", **params)
        return set(project.table("scores")["score"]), project.record()["runs"]["trained"], said

    assert [run()[:2], run()[:2]] == [({2}, 2), ({2}, 0)]
    lab.write("rewards.json", "5")
    scores, n_trained, said = run()
    assert (scores, n_trained) == ({10}, 2)
    assert "Recording again: rewards.json has changed." in said
    lab.write("rewards.json", "1")
    assert [run()[:2], run(retrain="ace")[:2], run()[:2]] == [({2}, 0), ({2}, 2), ({2}, 0)]
    assert run(**{"agents.ace.init_kwargs.eta": 1.0})[1] == 0


@pytest.mark.parametrize(
    "written", [{"gamma": "0.5", "epsilon": 1}, {"epsilon": 1.0, "gamma": 0.5}]
)
def test_a_typed_setting_counts_by_its_value(lab, written):
    lab.settings |= {"train_env": "rlverdict/Chain-v0", "eval_env": None}
    lab.settings["agents"] = {"q_learning": {"init_kwargs": {"gamma": 0.5, "epsilon": 1}}}
    lab.run()
    assert lab.run(agents={"q_learning": {"init_kwargs": written}})[1] == 0
    assert lab.run(agents={"q_learning": {"init_kwargs": written | {"gamma": "0.6"}}})[1] == 2
    assert "init_kwargs.gamma ha" in lab.done.remarks[0]


def test_only_a_revision_or_a_local_edit_retrains_a_built_in(lab, monkeypatch):
    lab.settings |= {"train_env": "rlverdict/Chain-v0", "eval_env": None}
    lab.settings["agents"] = ["random", "value_iteration"]
    table, random = revisions.table(), "rlverdict.agents.random_agent"
    lab.run()
    assert lab.done.stored.manifest.sources == {}  # so no file of ours is in the key
    monkeypatch.setitem(table["built_ins"], random, {"revision": 2})
    assert lab.run()[1] == 2
    assert lab.done.remarks == [f"Redoing 2 runs of random: the code of {random} has changed."]
    monkeypatch.setitem(table["built_ins"], revisions.LOOP, {"revision": 2})
    assert lab.run()[1] == 4
    monkeypatch.setitem(table["files"], "rlverdict.agents.tabular.planner", "as released")
    assert lab.run()[1] == 2
    monkeypatch.setitem(table["files"], "rlverdict.envs.chain", "as released")
    assert lab.run()[1] == 4


def test_python_still_imports_by_name_through_the_private_function_that_we_watch(lab):
    with watching.watching() as activity:
        importlib.import_module("tests.project")
    assert ("import", "tests.project") in activity.reads


def test_a_class_that_is_reached_only_through_a_pickle(lab):
    lab.code("pickle.loads(b'cfar\\nK\\n.')", "import pickle")
    lab.follows(lab.editing("far.py", "K = {}"), "far.py")


@pytest.mark.parametrize("target", ["given", "f'saved/{len(os.listdir(\"saved\"))}'"])
def test_what_compiled_code_writes_is_no_input(lab, target):
    lab.write("saved/best", "")
    save = f"pyarrow.OSFile({target.replace('given', 'self.given')}, 'w').write(os.urandom(8))"
    lab.code("setattr(self, 'given', given) or 1", "import pyarrow", step=f"self.is_test or {save}")
    lab.settings["train_env"]["params"] = {"given": "saved/best"}
    assert [lab.run(), lab.run()] == [({1}, 2), ({1}, 0)]
    assert "changed during a run" in lab.done.stored.manifest.warnings[0]
