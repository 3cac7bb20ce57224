"""Spaces, and the mistakes that show before any training."""

import pytest

from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.errors import UserError
from rlverdict.engine.preflight import preflight
from tests.tuning.studies import ECHO, TOYS, UNIT, checked, experiment

GRID = {"train_env": "rlverdict/GridWorld-v0", "horizon": 10}
BALL = {"train_env": "rlverdict/BallBenchmark-v0", "horizon": 10}
PENDULUM = {"train_env": "Pendulum-v1"}
TASKS = {
    "rs_ucbvi": BALL,
    "rs_kernel_ucbvi": BALL,
    "adaptive_ql": BALL,
    "sac": PENDULUM,
    "td3": PENDULUM,
}
NOT_LEARNERS = {"random", "value_iteration", "mbqvi"}
ONE_HOT = {"feature_map_fn": "rlverdict.agents.linear.features.OneHotFeatures"}


@pytest.mark.parametrize("name", sorted(BUILT_IN_AGENTS.keys() - NOT_LEARNERS))
def test_every_built_in_learners_space_gives_valid_agents(name):
    agent = {"agent_class": name, "search": {}, "init_kwargs": ONE_HOT if "lsvi" in name else {}}
    objective = checked(experiment(agent, TASKS.get(name, GRID)))["a"]
    drawn = [objective.space.random_trial(seed)[1] for seed in range(6)]
    assert len(set(map(repr, drawn))) > 1
    for values in drawn:
        preflight(objective.configured(values)[0])


def test_the_agents_type_decides_whether_a_range_is_whole():
    search = {"epsilon": UNIT, "horizon": {"low": 1e1, "high": 1e3, "log": True}}
    space = checked(experiment({"agent_class": "q_learning", "search": search}, GRID))["a"].space
    values = space.random_trial(0)[1]
    assert (type(values["epsilon"]), type(values["horizon"])) == (float, int)


def grid(**listed):
    return {"sampler_method": "grid", "sampler_kwargs": {"search_space": listed}}


@pytest.mark.parametrize(
    ("agent", "more", "tuning", "message"),
    [
        ({"search": {"nois": UNIT}}, {}, {}, "nois: unknown key. Did you mean 'noise'"),
        ({"search": {"x": []}}, {}, {}, "search.x: give a list of choices"),
        ({"search": {"x": {"low": 2, "high": 1}}}, {}, {}, "x.high: must be at least low"),
        ({"search": {"x": UNIT | {"log": True}}}, {}, {}, "x.low: must be above 0"),
        ({"search": {"x": {"low": 0, "high": float("inf")}}}, {}, {}, "x.high: .*finite"),
        ({"search": {}}, {}, {}, "tuning: no agent has anything to tune"),
        ({}, {"global_init_kwargs": {"x": 1}}, {}, "search.x: global_init_kwargs fixes"),
        ({"search": {"horizon": [1, 9]}}, {"eval_horizon": None}, {}, "different lengths"),
        ({}, {"eval_env": "CartPole-v1"}, {}, "^eval_env: its observation space"),
        ({}, {}, {"eval_env": "CartPole-v1"}, "^tuning.eval_env: its observation space"),
        ({}, {"train_env": None, "envs": {"p": ECHO, "q": ECHO}}, {}, "envs.p: .*add normalise"),
        ({}, {}, {"sampler_method": "bayes"}, "tuning.sampler_method"),
        ({}, {}, {"sampler_kwargs": {"n_startup": 1}}, "Did you mean 'n_startup_trials'"),
        ({}, {}, {"pruner_method": "halving", "pruner_kwargs": {"reduction_factor": 1}}, "kwargs"),
        ({"search": {"x": [0, 1]}}, {}, {"sampler_method": "cmaes"}, "cmaes needs a range"),
        ({}, {}, grid(x=[0.5]), "a grid cannot cover 'y'"),
        ({}, {}, grid(x=[2], y=[0]), "search_space.x: 2 is outside"),
        ({}, {}, grid(x=[0], y=[0], z=[0]), "search_space.z: unknown key"),
        ({}, {}, grid(x=0.5), "search_space: give a list"),
        ({}, {}, {"evaluation_function": f"{TOYS}.plain_flot"}, "Did you mean 'plain_float'"),
        ({}, {}, {"evaluation_function": f"{TOYS}.steps_taken"}, "should name a function"),
        (
            {},
            {},
            {"evaluation_function": f"{TOYS}.plain_float", "evaluation_function_kwargs": {"s": 1}},
            "evaluation_function_kwargs.s: unknown key",
        ),
    ],
)
def test_mistakes_are_named_before_training(agent, more, tuning, message):
    with pytest.raises(UserError, match=message):
        checked(experiment(agent, more, **tuning))
