"""Trials are scored on what the user named, as the agent sees it, or the search is refused."""

import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.models import Experiment
from tests.tuning.studies import checked

LAKE = "FrozenLake-v1"
DRY = {"id": LAKE, "params": {"is_slippery": False}}
OWN = {"train_env": {"constructor": "gymnasium.make", "params": {"id": LAKE}}, "same_task": True}


def trial_of(agent=None, tuning=None, **more):
    tuned = {"agent_class": "q_learning", "search": {"gamma": [0.5, 0.9]}} | (agent or {})
    agents = {"a": tuned, "b": {"agent_class": "random"}}
    keys = {"name": "x", "train_env": LAKE, "budget": {"steps": 8}, "tuning": tuning or {}}
    [group] = checked(Experiment.parse(keys | {"agents": agents} | more))["a"].configured({})
    return group


@pytest.mark.parametrize(
    ("agent", "tuning", "message"),
    [
        ({"search": {"horizon": [2, 30]}}, {}, "episodes of its trials would differ in length"),
        ({}, {"eval_env": DRY}, "tuning.eval_env: `returns: training` takes every score"),
    ],
)
def test_what_training_returns_cannot_judge_is_refused(agent, tuning, message):
    with pytest.raises(UserError, match=message):
        trial_of(agent, tuning, returns="training", eval_horizon=30)


def test_an_agents_own_view_of_the_task_stays_in_its_trials():
    group = trial_of(OWN, {"eval_env": LAKE})
    assert group.evaluation.env == group.recipe.env
    with pytest.raises(UserError, match="not on FrozenLake"):
        trial_of(OWN, {"eval_env": DRY})


def test_the_horizon_of_tuning_holds_beside_an_agent_that_is_not_cut():
    evaluation = trial_of({"init_kwargs": {"horizon": 20}}, {"eval_horizon": 7}).evaluation
    assert (evaluation.horizon, evaluation.whole_episodes) == (7, None)
