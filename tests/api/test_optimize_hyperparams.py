import json
from pathlib import Path

import pytest

from rlverdict import AgentStats
from rlverdict.agents import QLearningAgent, ValueIterationAgent
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, GridWorld

pytestmark = pytest.mark.slow


class DiscountTuned(ValueIterationAgent):
    @classmethod
    def sample_parameters(cls, trial):
        return {"gamma": trial.suggest_categorical("gamma", [0.1, 0.99])}


class Derived(QLearningAgent):
    @classmethod
    def sample_parameters(cls, trial):
        return {"gamma": 1 - trial.suggest_float("one_minus_gamma", 0.001, 0.5)}


def learner(**changes):
    init_kwargs = {"n_episodes": 20, "horizon": 10}
    return AgentStats(
        Derived, Chain(), init_kwargs=init_kwargs, n_fit=2, n_jobs=1, seed=5, **changes
    )


def test_the_far_sighted_discount_wins():
    """With γ = 0.1 the planner settles for the 0.1 cell and returns 0.81; with 0.99, 1.001635."""
    env = GridWorld(
        nrows=3, ncols=10, reward_at={(1, 1): 0.1, (2, 9): 1.0}, walls=((1, 4), (2, 4), (1, 5))
    )
    init_kwargs = {"epsilon": 1e-3, "terminal": "absorbing"}
    stats = AgentStats(DiscountTuned, env, eval_horizon=20, init_kwargs=init_kwargs, n_jobs=1)
    grid = {"search_space": {"gamma": [0.1, 0.99]}}
    best, trials = stats.optimize_hyperparams(n_jobs=1, sampler_method="grid", sampler_kwargs=grid)
    assert stats.best_hyperparams == best.params == {"gamma": 0.99}
    assert best.value == pytest.approx(1.001635, abs=1e-5)
    assert len(trials) == 2
    assert stats.init_kwargs == init_kwargs | {"gamma": 0.99}


def test_derived_values_are_kept_and_earlier_agents_dropped():
    stats = learner()
    stats.fit()
    best, _ = stats.optimize_hyperparams(n_trials=3, n_jobs=1)
    assert stats.best_hyperparams == {"gamma": 1 - best.params["one_minus_gamma"]}
    assert stats.fitted_agents is None
    stats.fit()
    assert stats.fitted_agents[0].settings.gamma == stats.best_hyperparams["gamma"]
    stats.save_results("tables")
    assert json.loads(Path("tables/best_hyperparams.json").read_text()) == stats.best_hyperparams


def test_three_trials_and_three_more_after_a_save_equal_six():
    at_once, in_parts = learner(output_dir="at_once"), learner()
    with pytest.raises(UserError, match="earlier"):
        in_parts.optimize_hyperparams(continue_previous=True)
    at_once.optimize_hyperparams(n_trials=6, n_jobs=1, sampler_method="optuna_default")
    in_parts.optimize_hyperparams(n_trials=3, n_jobs=1, sampler_method="optuna_default")
    in_parts = AgentStats.load(in_parts.save())
    assert len(in_parts.study.trials) == 3
    in_parts.optimize_hyperparams(n_trials=3, n_jobs=1, continue_previous=True)
    first, second = ([(t.params, t.value) for t in s.study.trials] for s in (at_once, in_parts))
    assert len(first) == 6
    assert first == second
    assert at_once.best_hyperparams == in_parts.best_hyperparams


def test_a_custom_score_may_be_a_plain_float():
    def closeness(agents, env, target):
        return -abs(agents[0].settings.gamma - target)

    stats = learner()
    stats.optimize_hyperparams(
        n_jobs=1,
        sampler_method="grid",
        pruner_method="none",
        search={"gamma": [0.2, 0.5, 0.9]},
        evaluation_function=closeness,
        evaluation_function_kwargs={"target": 0.45},
    )
    assert stats.best_hyperparams == {"gamma": 0.5}


def test_continuing_keeps_arguments_that_were_changed_meanwhile():
    stats = learner()
    stats.optimize_hyperparams(n_trials=1, n_jobs=1)
    stats.init_kwargs["n_episodes"] = 500
    stats.optimize_hyperparams(n_trials=1, n_jobs=1, continue_previous=True)
    assert stats.init_kwargs == {"n_episodes": 500, "horizon": 10} | stats.best_hyperparams
