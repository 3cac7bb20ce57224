import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from rlverdict import AgentStats, MultipleStats, set_global_seed
from rlverdict.agents import Agent, QLearningAgent, RandomAgent, ValueIterationAgent
from rlverdict.common.errors import UserError
from rlverdict.engine.launchers.sequential import SequentialLauncher
from rlverdict.envs import Chain, GridWorld, gym_make
from rlverdict.store.inventory import prune


def q_learning(env=None, **changes):
    arguments = {
        "init_kwargs": {"n_episodes": 100, "horizon": 20},
        "n_fit": 3,
        "n_jobs": 1,
        "seed": 1,
    }
    return AgentStats(QLearningAgent, env or Chain(), **(arguments | changes))


def rewards(stats):
    return np.array(stats.fit_statistics["episode_rewards"])


class OwnLoopAgent(Agent):
    """As agents are written for rlberry: its own budget argument, `fit` and `partial_fit`."""

    name = "OwnLoop"

    def __init__(self, env, n_episodes=40, step_size=0.5, **kwargs):
        Agent.__init__(self, env, **kwargs)
        self.n_episodes, self.step_size, self.fraction_fitted = n_episodes, step_size, 0.0

    def fit(self, **kwargs):
        return self.partial_fit(1.0)

    def partial_fit(self, fraction, **kwargs):
        self.fraction_fitted += fraction
        self.writer.add_scalar("fraction", self.fraction_fitted, 0)
        done = round(self.fraction_fitted * self.n_episodes)
        return {"episode_rewards": np.arange(done), "step_size": self.step_size}

    def policy(self, observation, time=0, **kwargs):
        return 1


class FailsOnce(RandomAgent):
    def __init__(self, env, marker, **kwargs):
        super().__init__(env, **kwargs)
        self.marker = Path(marker)

    def learn(self, transition):
        if not self.marker.exists():
            self.marker.touch()
            raise ZeroDivisionError("once")


def test_copies_differ_and_one_seed_repeats():
    first, again, other = q_learning(), q_learning(output_dir="elsewhere"), q_learning(seed=2)
    for stats in (first, again, other):
        stats.fit()
    assert rewards(first).shape == (3, 100)
    assert len({tuple(run) for run in rewards(first)}) == 3
    assert np.array_equal(rewards(first), rewards(again))
    assert not np.array_equal(rewards(first), rewards(other))
    assert first.fitted_agents[0].policy(0) in (0, 1)


def test_partial_fits_add_up_stop_at_the_end_and_equal_one_fit():
    whole, parts = q_learning(output_dir="whole"), q_learning()
    whole.fit()
    assert parts.fitted_agents is None
    for fraction, episodes in ((0.07, 7), (0.53, 60), (0.9, 100), (0.1, 100)):
        parts.partial_fit(fraction)
        assert np.array_equal(rewards(parts), rewards(whole)[:, :episodes])
    whole.partial_fit(0.5)
    assert rewards(whole).shape == (3, 100)


def test_every_way_to_give_an_environment_learns_the_same():
    ways = [
        Chain(L=4),
        (Chain, {"L": 4}),
        {"id": "rlverdict/Chain-v0", "params": {"L": 4}, "name": "Chain"},
    ]
    fitted = [q_learning(env) for env in ways]
    MultipleStats(fitted).run(n_threads=1)
    assert all(np.array_equal(rewards(fitted[0]), rewards(stats)) for stats in fitted)


@pytest.mark.parametrize(
    "env", ["CartPole-v1", (gym_make, {"id": "CartPole-v1"}), gym_make("CartPole-v1")]
)
def test_gymnasium_environments(env):
    stats = AgentStats(RandomAgent, env, budget={"steps": 200}, n_fit=1, n_jobs=1, seed=0)
    stats.fit()
    assert 100 < rewards(stats).sum() <= 200  # one for each step of the finished episodes


def test_instances_that_differ_never_share_runs():
    safe, slippery = q_learning(Chain(fail_prob=0.0)), q_learning(Chain(fail_prob=0.5))
    MultipleStats([safe, slippery]).run(n_threads=1)
    assert not np.array_equal(rewards(safe), rewards(slippery))


def test_a_planner_needs_neither_budget_nor_horizon():
    stats = AgentStats(ValueIterationAgent, GridWorld(), n_fit=1, n_jobs=1)
    stats.partial_fit(0.5)
    stats.fit()
    assert stats.fitted_agents[0].policy(21) == 1  # the goal is one step to the right
    assert stats.fit_statistics["n_iterations"][0] > 0


def test_an_agent_with_its_own_loop():
    stats = AgentStats(OwnLoopAgent, Chain(), n_fit=2, n_jobs=1)
    stats.partial_fit(0.1)
    stats.partial_fit(0.5)
    assert stats.agent_name == "OwnLoop"
    assert [agent.fraction_fitted for agent in stats.fitted_agents] == pytest.approx([0.6, 0.6])
    assert rewards(stats).shape == (2, 24)
    stats.fit()
    assert rewards(stats).shape == (2, 40)


def test_the_global_seed_is_the_default():
    assert q_learning(seed=None).seed != q_learning(seed=None).seed
    set_global_seed(7)
    assert (q_learning(seed=None).seed, q_learning(seed=3).seed) == (7, 3)


def test_mistakes_are_refused_before_training():
    with pytest.raises(UserError, match="Did you mean 'gamma'"):
        q_learning(init_kwargs={"gama": 0.9}).fit()
    with pytest.raises(UserError, match="Did you mean 'loky'"):
        q_learning(joblib_backend="loki")
    with pytest.raises(UserError, match=r"scheduler: .*threading"):
        q_learning(joblib_backend="threading", scheduler="cluster.json")
    with pytest.raises(UserError, match="n_actors"):
        q_learning(n_actors=-1)
    with pytest.raises(UserError, match="no copy 3"):
        q_learning().set_writer(3, None)
    with pytest.raises(ValueError, match="fraction"):
        q_learning().partial_fit(0)
    assert not list(Path().glob("data/**/manifest.json"))


@pytest.mark.parametrize(
    ("arguments", "uses_dask", "scheduler"),
    [
        ({}, False, None),
        ({"joblib_backend": "dask"}, True, None),
        ({"scheduler": Path("cluster.json")}, True, "cluster.json"),
    ],
)
def test_the_choice_of_workers_reaches_the_engine(monkeypatch, arguments, uses_dask, scheduler):
    asked = []

    def in_this_process(options, *remark):
        asked.append((options.uses_dask, options.scheduler))
        return SequentialLauncher()

    monkeypatch.setattr("rlverdict.engine.scheduler.make_launcher", in_this_process)
    stats = AgentStats.load(q_learning(n_fit=1, **arguments).save())
    stats.optimize_hyperparams(n_trials=1, n_fit=1, n_jobs=1, pruner_method="none")
    MultipleStats([stats]).run(n_threads=1)
    assert asked == [(uses_dask, scheduler)] * 2


def test_mlflow_hears_of_trials_and_of_how_each_call_ended(monkeypatch):
    tracker = Mock(error=None)
    monkeypatch.setattr("rlverdict.lifecycle.command.Tracker", Mock(return_value=tracker))
    q_learning(tracking=True).optimize_hyperparams(n_trials=2, n_fit=1, n_jobs=1)
    assert len(tracker.tuned.call_args.args[0].trials) == 2
    kwargs = {"marker": "failed", "horizon": 5, "n_episodes": 4}
    failing = AgentStats(FailsOnce, Chain(), init_kwargs=kwargs, n_jobs=1, tracking=True)
    with pytest.raises(RuntimeError):
        failing.fit()
    tracker.progressed.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        failing.fit()
    assert [call.args[0] for call in tracker.close.mock_calls] == ["FINISHED", "FAILED", "KILLED"]


def test_a_failed_run_is_raised_after_the_others_finish_and_retried(tmp_path):
    kwargs = {"marker": str(tmp_path / "failed"), "horizon": 5, "n_episodes": 4}
    stats = AgentStats(FailsOnce, Chain(), init_kwargs=kwargs, n_fit=3, n_jobs=1)
    with pytest.raises(RuntimeError, match=r"(?s)1 of 3 runs failed.*ZeroDivisionError: once"):
        stats.partial_fit(0.5)
    assert len(stats.fitted_agents) == 2
    stats.partial_fit(0.5)
    assert rewards(stats).shape == (3, 2)


class FileWriter:
    def __init__(self, path):
        self.file = Path(path).open("a")  # noqa: SIM115

    def add_text(self, tag, text):
        self.file.write(json.dumps([tag, text]) + "\n")

    def add_scalar(self, tag, value, step):
        self.file.write(json.dumps([tag, value, step]) + "\n")

    def close(self):
        self.file.close()


def test_a_writer_gets_the_settings_then_every_episode_even_of_a_stored_run(tmp_path, capsys):
    q_learning().fit()
    stats = q_learning()
    stats.set_writer(1, FileWriter, {"path": tmp_path / "log"})
    stats.set_writer(2, "default")
    stats.partial_fit(0.5)
    stats.fit()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert "| horizon | 20 |" in lines[0][1]
    written = [line[1:] for line in lines if line[0] == "episode_rewards"]
    assert written == [[reward, episode] for episode, reward in enumerate(rewards(stats)[1])]
    assert "[QLearning 2] episode_rewards" in capsys.readouterr().out


def test_save_and_load_take_the_same_name():
    stats = q_learning()
    stats.partial_fit(0.5)
    stats.save("mine.v1")
    loaded = AgentStats.load("mine.v1")
    assert loaded.identifier == stats.identifier
    assert np.array_equal(rewards(loaded), rewards(stats))
    loaded.partial_fit(0.25)
    assert rewards(loaded).shape == (3, 75)


def test_a_saved_result_survives_pruning_and_a_move():
    stats = q_learning(output_dir="before")
    stats.fit()
    expected = rewards(stats)
    assert stats.save() == Path("before/stats.pickle").resolve()
    q_learning(output_dir="before", seed=9).fit()
    assert len(prune(Path("before"))) == 3
    shutil.move("before", "after")
    loaded = AgentStats.load("after/stats.pickle")
    assert np.array_equal(rewards(loaded), expected)
    assert loaded.fitted_agents[2].policy(0) in (0, 1)


def test_a_failed_save_raises_and_keeps_the_earlier_file():
    stats = q_learning()
    before = stats.save("kept").read_bytes()
    stats.init_kwargs["unsaveable"] = (n for n in ())
    with pytest.raises(TypeError):
        stats.save("kept")
    assert Path("kept.pickle").read_bytes() == before
    Path("kept.pickle").write_bytes(before[:50])
    with pytest.raises(UserError, match="damaged"):
        AgentStats.load("kept")


def test_results_as_csv_include_single_values():
    stats = q_learning()
    stats.fit()
    stats.save_results("tables")
    series = pd.read_csv("tables/stats_episode_rewards.csv")
    assert list(series) == ["run_0", "run_1", "run_2"]
    np.testing.assert_allclose(series.to_numpy().T, rewards(stats))
    assert pd.read_csv("tables/stats_n_episodes.csv").to_numpy().tolist() == [[100] * 3]


def test_multiple_stats_keep_their_order_and_their_own_folders():
    several = MultipleStats()
    slow, quick = q_learning(init_kwargs={"n_episodes": 500, "horizon": 20}), q_learning()
    several.append(slow)
    several.append(quick)
    several.run(n_threads=1, save=True)
    assert several.allstats == [slow, quick]
    loaded = [AgentStats.load(stats.output_dir / "stats") for stats in several.allstats]
    assert [rewards(stats).shape[1] for stats in loaded] == [500, 100]


def test_names_stay_text_in_a_notebook():
    stats = q_learning(agent_name="<script>")
    stats.fit()
    assert "<script>" not in stats._repr_html_()
    assert "3 of 3 runs fitted, 100 of 100 episodes" in repr(stats)


SCRIPT = """
    import sys
    import gymnasium as gym
    from rlverdict import AgentStats, compare_policies
    from rlverdict.agents import Agent

    ACTION = int(sys.argv[1])

    class Echo(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(action), True, False, {}

    class Constant(Agent):
        def act(self, observation, h):
            return ACTION

        def policy(self, observation, h=0):
            return ACTION

    stats = AgentStats(Constant, Echo(), budget={"steps": 5}, n_fit=2, n_jobs=2, seed=0)
    returns = compare_policies([stats], eval_horizon=1, plot=False)
    assert stats.fitted_agents[0].policy(0) == ACTION
    print(returns["Constant"].mean())
"""


@pytest.mark.slow
def test_classes_of_a_script_reach_workers_and_an_edit_retrains(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(SCRIPT))
    for action, stored_runs in ((1, 2), (1, 2), (2, 4)):
        done = subprocess.run([sys.executable, script, str(action)], capture_output=True, text=True)
        why = "Redoing 2 runs of Constant: its code or an object in its settings has changed.\n"
        assert (done.stdout, done.stderr) == (f"{why * (action == 2)}{action}.0\n", "")
        assert len(list(tmp_path.glob("data/**/manifest.json"))) == stored_runs


def test_multiple_stats_in_one_folder_are_all_saved():
    several = MultipleStats(q_learning(agent_name=name, output_dir="shared") for name in "ab")
    several.run(n_threads=1, save=True)
    saved = [AgentStats.load(path).agent_name for path in Path("shared").glob("*.pickle")]
    assert sorted(saved) == ["a", "b"]


def test_a_module_imported_inside_a_method_is_part_of_the_key(tmp_path, monkeypatch):
    class Paid(Chain):
        def step(self, action):
            from wages import WAGE

            return 0, WAGE, True, False, {}

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for wage in (1.0, 5.0):
        (tmp_path / "wages.py").write_text(f"WAGE = {wage}")
        stats = AgentStats("random", Paid(), budget={"steps": 1}, n_fit=1, n_jobs=1, seed=1)
        stats.fit()
        assert rewards(stats).tolist() == [[wage]]
