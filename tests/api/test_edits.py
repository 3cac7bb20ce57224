"""What is edited between two calls, as in a notebook, never yields the earlier results."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from rlverdict import AgentStats, compare_policies
from rlverdict.agents import Agent, RandomAgent
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain
from rlverdict.store.fingerprint import Fingerprint, digest
from rlverdict.store.user_code import forget_modules
from rlverdict.testing import check_agent
from tests.project import used_in

pytestmark = pytest.mark.slow

CONSTANT = """
from rlverdict.agents import Agent
ACTION = 0
class Constant(Agent):
    def act(self, observation, h):
        return ACTION
    def policy(self, observation, h=0):
        return ACTION
"""
STAYING, ADVANCING = 10 * 0.05, 0.05 + 9


def notebook(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


def manager(agent_class, n_fit=1, **init_kwargs):
    init_kwargs = {"n_episodes": 10, "horizon": 10, **init_kwargs}
    env = Chain(L=2, fail_prob=0)
    return AgentStats(agent_class, env, init_kwargs=init_kwargs, n_fit=n_fit, n_jobs=1, seed=0)


def score(stats):
    return compare_policies([stats], n_sim=1, plot=False).iloc[0, 0]


def n_stored():
    return len(list(Path().glob("data/**/manifest.json")))


@pytest.mark.parametrize(
    "use",
    [
        lambda stats: (score(stats), stats.fitted_agents[0]),
        lambda stats: AgentStats.load(stats.save()),
        lambda stats: check_agent(stats.agent_class, steps=30),
    ],
    ids=["scoring", "loading", "checking"],
)
def test_a_class_still_follows_its_globals_after(use):
    names = notebook(CONSTANT)
    stats = manager(names["Constant"])
    use(stats)
    names["ACTION"] = 1
    assert score(stats) == pytest.approx(ADVANCING)


def test_runs_in_this_process_share_no_state_and_leave_the_users_alone():
    names = notebook("""
from rlverdict.agents import RandomAgent
SEEN = []
class Counting(RandomAgent):
    def __init__(self, env, table, **kwargs):
        super().__init__(env, **kwargs)
        self.table = table
    def learn(self, transition):
        SEEN.append(1)
        self.table += 1
    def fit_statistics(self):
        return {"counts": len(SEEN) + int(self.table[0])}
""")
    table = np.zeros(1)
    stats = manager(names["Counting"], n_fit=2, table=table)
    stats.fit()
    stats.fit()
    assert stats.fit_statistics["counts"] == [200, 200]
    assert (names["SEEN"], table[0], n_stored()) == ([], 0, 2)


def test_a_class_that_was_not_reloaded_is_not_stored_as_its_edited_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = tmp_path / "edited_agent.py"
    file.write_text(CONSTANT)
    old = manager(importlib.import_module("edited_agent").Constant)
    old.fit()
    file.write_text(CONSTANT.replace("ACTION = 0", "ACTION = 1"))
    old.fit()
    new = manager(importlib.import_module("edited_agent").Constant)
    new.fit()
    assert new.fit_statistics["episode_rewards"][0][0] == pytest.approx(ADVANCING)
    assert old.fit_statistics["episode_rewards"][0][0] == pytest.approx(STAYING)


def test_progress_under_other_settings_does_not_count():
    stats = manager(RandomAgent)
    stats.fit()
    stats.init_kwargs["n_episodes"] = 50
    score(stats)
    assert stats.fit_statistics["n_episodes"] == [50]
    stats.init_kwargs["horizon"] = 5
    stats.partial_fit(0.2)
    assert stats.fit_statistics["n_episodes"] == [10]


class Unscorable(RandomAgent):
    def policy(self, observation, h=0):
        raise ZeroDivisionError("no action")


class FailsOnce(Agent):
    def __init__(self, env, marker, **kwargs):
        super().__init__(env, **kwargs)
        self.marker = Path(marker)

    def act(self, observation, h):
        return 0

    def learn(self, transition):
        if not self.marker.exists():
            self.marker.touch()
            raise ZeroDivisionError("once")

    def policy(self, observation, h=0):
        return 0


def test_a_comparison_says_why_runs_failed():
    with pytest.raises(RuntimeError, match="no action"):
        score(manager(Unscorable))
    with pytest.warns(UserWarning, match="(?s)1 of 2 runs failed.*once"):
        assert score(manager(FailsOnce, n_fit=2, marker="failed")) == pytest.approx(STAYING)


def key(source):
    return digest(Fingerprint().of(notebook(source)["f"]))


SETTINGS = "import pydantic\nclass f(pydantic.BaseModel):\n"


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        ("import functools\n@functools.cache\ndef g(): return {}\ndef f(): return g()", 1, 2),
        ("def f({0}): return divmod({0})", "a, b", "b, a"),
        ("def f(): return f.rate\nf.rate = {}", 1, 2),
        ("import collections\nf = collections.defaultdict(lambda: {})", 1, 2),
        ("import collections\nf = collections.namedtuple('P', '{}')(1, 2)", "a b", "b a"),
        (SETTINGS + " @property\n def rate(self): return {}", 1, 2),
        (SETTINGS + " x: int = pydantic.Field(default_factory=lambda: {})", 1, 2),
        (
            SETTINGS + " x: int\n @pydantic.field_validator('x')\n def v(cls, x): return {}",
            "x",
            "-x",
        ),
        (SETTINGS + " def rate(self): return {}\nf = f()", 1, 2),
    ],
)
def test_an_edit_changes_the_key_and_running_a_cell_again_does_not(source, before, after):
    assert key(source.format(before)) == key(source.format(before)) != key(source.format(after))


def test_a_compiled_function_keeps_its_key():
    source = "import numba\n@numba.njit\ndef f(): return {}"
    assert key(source.format(1)) == key(source.format(1)) != key(source.format(2))


def test_a_notebook_class_with_settings_is_trained_once():
    source = """
from rlverdict.agents import AgentSettings, RandomAgent
class Typed(RandomAgent):
    class Settings(AgentSettings):
        action: int = 0
    def policy(self, observation, h=0):
        return self.settings.action
"""
    for _ in range(2):
        assert score(manager(notebook(source)["Typed"], action=1)) == pytest.approx(ADVANCING)
    assert n_stored() == 1


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports a module of the notebook's, as after a restart of its kernel."""

    def restart(source=None):
        if source is not None:
            (tmp_path / "mod.py").write_text(source)
        forget_modules(used_in(tmp_path))
        sys.modules.pop("mod", None)
        return importlib.import_module("mod")

    monkeypatch.syspath_prepend(tmp_path)
    yield restart
    sys.modules.pop("mod", None)
    forget_modules(used_in(tmp_path))


def fitted_score(agent_class, n_jobs=1):
    stats = manager(agent_class)
    stats.n_jobs = n_jobs
    stats.fit()
    return pytest.approx(stats.fit_statistics["episode_rewards"][0][0])


@pytest.mark.filterwarnings("ignore:mod in memory")
@pytest.mark.parametrize("edit", [("ACTION = 0", "ACTION = 1"), ("return ACTION", "return 1")])
def test_a_file_edited_before_the_first_fit_is_not_credited_with_it(module, tmp_path, edit):
    old = module(CONSTANT)
    (tmp_path / "mod.py").write_text(CONSTANT.replace(*edit) + "\n")
    assert fitted_score(old.Constant, n_jobs=2) == STAYING
    assert fitted_score(module().Constant) == ADVANCING


@pytest.mark.parametrize(
    ("use", "change"),
    [
        ("ACTION", "mod.ACTION = 1"),
        ("CONFIG.action", "mod.CONFIG.action = 1"),
        ("self.action", "mod.Constant.action = 1"),
        ("choose()", "mod.choose = lambda: 1"),
    ],
)
@pytest.mark.parametrize("has_fitted", [False, True])
def test_a_value_set_in_a_module_reaches_the_workers_and_the_key(module, use, change, has_fitted):
    source = CONSTANT.replace("return ACTION", f"return {use}") + (
        "    action = 0\nimport types\nCONFIG = types.SimpleNamespace(action=0)\n"
        "def choose(): return 0\n"
    )
    mod = module(source)
    if has_fitted:
        assert fitted_score(mod.Constant) == STAYING
    exec(change, {"mod": mod, "__name__": "__main__"})
    assert fitted_score(mod.Constant, n_jobs=1 if has_fitted else 2) == ADVANCING
    assert (fitted_score(mod.Constant), n_stored()) == (ADVANCING, 1 + has_fitted)
    assert fitted_score(module().Constant) == STAYING


def test_what_differs_at_every_import_or_is_left_by_runs_retrains_nothing(module):
    source = CONSTANT + "    def learn(self, step): SEEN.append(1)\n"
    source += "import time\nSEEN, STARTED = [], time.time()\n"
    mod = module(source)
    for _ in range(2):
        fitted_score(mod.Constant)
    fitted_score(module().Constant)
    assert n_stored() == 1


def test_a_file_that_a_module_read_before_the_first_call_is_an_input(module, tmp_path):
    source = CONSTANT.replace("ACTION = 0", "ACTION = int(open('action.txt').read())")
    for action, expected in (("0", STAYING), ("1", ADVANCING)):
        Path("action.txt").write_text(action)
        assert fitted_score(module(source).Constant) == expected


def test_a_changed_module_that_is_loaded_by_a_computed_name_is_refused(module):
    mod = module("ACTION = 1")
    source = CONSTANT.replace("return ACTION", "return importlib.import_module('mod').ACTION")
    constant = notebook(f"import importlib\n{source}")["Constant"]
    assert fitted_score(constant) == ADVANCING
    mod.ACTION = 0
    with pytest.raises(UserError, match=r"mod\.ACTION in memory"):
        fitted_score(constant)


def test_a_variable_that_a_cell_sets_is_an_input(monkeypatch):
    monkeypatch.setenv("ACTION", "0")
    source = CONSTANT.replace("return ACTION", "return int(os.environ['ACTION'])")
    names = notebook(f"import os\n{source}")
    for action, expected in (("0", STAYING), ("1", ADVANCING)):
        exec(compile(f"os.environ['ACTION'] = '{action}'", f"/cells/{action}.py", "exec"), names)
        assert fitted_score(names["Constant"]) == expected


def test_a_cache_that_the_script_filled_does_not_hide_its_file(module):
    source = CONSTANT.replace("return ACTION", "return read()")
    source += "import functools\nread = functools.cache(lambda: int(open('action.txt').read()))"
    for action, expected in (("0", STAYING), ("1", ADVANCING)):
        Path("action.txt").write_text(action)
        mod = module(source)
        mod.read()
        assert fitted_score(mod.Constant) == expected


def test_a_reloaded_module_is_compared_with_its_new_file(module, tmp_path):
    mod = module(CONSTANT)
    fitted_score(mod.Constant)
    (tmp_path / "mod.py").write_text(CONSTANT.replace("ACTION = 0", "ACTION = 1  # edited"))
    importlib.reload(mod)
    assert fitted_score(mod.Constant) == ADVANCING
    mod.ACTION = 0
    assert fitted_score(mod.Constant) == STAYING
    assert (fitted_score(module().Constant), n_stored()) == (ADVANCING, 3)


def test_comparing_a_module_with_its_file_leaves_files_and_dates_alone(module):
    mod = module(CONSTANT + "import time\nopen('log', 'w').close()\nDAY = time.strftime('%F %R')")
    Path("log").write_text("kept")
    mod.DAY = "an earlier minute"
    fitted_score(mod.Constant)
    assert Path("log").read_text() == "kept"
    fitted_score(module().Constant)
    assert n_stored() == 1
