"""What every one of our environments promises."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlverdict import envs
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import UserError
from rlverdict.envs.model import reward_range, sampler

TWO_STATES = {"R": [[0, 1], [2, 3]], "P": [[[0.5, 0.5], [0, 1]], [[1, 0], [0.3, 0.7]]]}
CASES = [
    ("BallBenchmark", {"level": 5}),
    ("Chain", {}),
    ("ClassicMountainCar", {}),
    ("Counterexample", {}),
    ("FiniteMDP", {**TWO_STATES, "initial_state_distribution": [0.4, 0.6]}),
    ("FourRoom", {"difficulty": 2, "array_observation": True}),
    ("GridWorld", {}),
    ("GridWorld", {"layout": ["S.#", "r.G"]}),
    ("MountainCar", {}),
    ("NRoom", {"initial_state_distribution": "uniform", "include_traps": True}),
    ("PBall2D", {"p": 1, "sigma": 0.5, "mu_init": [0.5, 0.5]}),
    ("PuddleWorld", {}),
    ("TwinRooms", {}),
]


@pytest.fixture(params=CASES, ids=[name for name, _ in CASES])
def env(request):
    name, params = request.param
    return gym.make(f"rlverdict/{name}-v0", render_mode="rgb_array", **params).unwrapped


def play(env, n_steps):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=n_steps)
    return [env.step(action) for action in actions]


def test_the_cases_cover_every_registered_id_and_each_is_exported():
    registered = {spec.name for spec in gym.registry.values() if spec.namespace == "rlverdict"}
    assert registered == {name for name, _ in CASES}
    assert registered < set(envs.__all__)
    assert all(callable(getattr(envs, name)) for name in envs.__all__)


def test_gymnasium_checker_has_no_complaint(env):
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        check_env(env)
    assert [str(complaint.message) for complaint in complaints] == []


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_goes_on_identically(env, clone):
    env.reset(seed=3)
    play(env, 7)
    twin = clone(env)
    np.testing.assert_equal(play(twin, 40), play(env, 40))


def test_observations_and_rewards_stay_within_what_is_declared(env):
    env.reset(seed=0)
    low, high = reward_range(env)
    for observation, reward, *_ in play(env, 200):
        assert observation in env.observation_space
        assert low <= reward <= high


def test_sample_answers_as_step_does_and_moves_nothing(env):
    observation, _ = env.reset(seed=1)
    elsewhere = copy.deepcopy(env)
    resting = copy.deepcopy(elsewhere.state)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=25):
        sampled = sampler(elsewhere)(observation, action)
        stepped = env.step(action)
        np.testing.assert_equal(sampled, stepped)
        observation = stepped[0]
    np.testing.assert_equal(elsewhere.state, resting)


def test_editing_an_observation_does_not_move_the_environment(env):
    twin = copy.deepcopy(env)
    twin.reset(seed=0)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        observation *= 0
        observation = env.step(1)[0]
        np.testing.assert_equal(observation, twin.step(1)[0])


def test_the_picture_follows_the_state(env):
    first, _ = env.reset(seed=0)
    before = env.render()
    for action in np.random.default_rng(0).integers(env.action_space.n, size=200):
        if np.abs(env.step(action)[0] - first).max() > 0.04:
            break
    after = env.render()
    assert after.dtype == np.uint8 and after.shape == before.shape and after.shape[2] == 3
    assert (after != before).any()


@pytest.mark.parametrize("action", [-1, 5, 0.5, "left", None])
def test_an_unknown_action_is_refused(env, action):
    env.reset(seed=0)
    with pytest.raises(UserError, match="action must be a whole number from 0 to"):
        env.step(action)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("Chain", {"L": 1}, "L: should be greater than or equal to 2"),
        ("Chain", {"fail_prob": 1.5}, "fail_prob: should be less"),
        ("Chain", {"render_mode": "ansi"}, "render_mode: should be 'rgb_array'"),
        ("FiniteMDP", {"R": [[0]]}, "P: this key is required"),
        ("FiniteMDP", {**TWO_STATES, "R": [1, 2]}, "R: should hold n × n numbers"),
        ("FiniteMDP", {**TWO_STATES, "R": [[1], [2, 3]]}, "R: should be an array"),
        ("FiniteMDP", {**TWO_STATES, "R": [[np.nan, 0], [0, 0]]}, "R: holds a NaN"),
        ("FiniteMDP", {**TWO_STATES, "P": [[[1]]]}, "P: should hold 2 × 2 × 2"),
        ("FiniteMDP", {"R": [[0]], "P": [[[0.999999]]]}, "P.0.0: .* sum to 0.999999"),
        ("FiniteMDP", {"R": [[0]], "P": [[[0]]]}, "P.0.0: .* sum to 0"),
        ("FiniteMDP", {"R": [[0], [0]], "P": [[[1, 0]], [[2, -1]]]}, "P.1.0: holds a negative"),
        ("FiniteMDP", {**TWO_STATES, "initial_state_distribution": -1}, "from 0 to 1"),
        ("FiniteMDP", {**TWO_STATES, "initial_state_distribution": [1, 1]}, "sum to 1"),
        ("FiniteMDP", {**TWO_STATES, "terminal_states": [2]}, "terminal_states: .* 0 to 1"),
        ("GridWorld", {"nrow": 3}, "nrow: unknown key. Did you mean 'nrows'"),
        ("GridWorld", {"nrows": 0}, "nrows: should be greater"),
        ("GridWorld", {"nrows": 2.5}, "nrows: should be a valid integer"),
        ("GridWorld", {"start_coord": [5, 0]}, r"start_coord: \(5, 0\) is outside"),
        ("GridWorld", {"start_coord": []}, "start_coord: give a cell"),
        ("GridWorld", {"walls": [[-1, 0]]}, "walls: .* outside"),
        ("GridWorld", {"walls": [[0, 0]]}, "start_coord: .* is a wall"),
        ("GridWorld", {"walls": [[4, 4]]}, "walls: .* the default goal"),
        ("GridWorld", {"walls": [[1, 2, 3]]}, "walls.0: .* at most 2"),
        ("GridWorld", {"reward_at": 1}, r"reward_at: .*\[row, column, reward\]"),
        ("GridWorld", {"reward_at": {(0, 1): np.inf}}, "reward_at.* finite"),
        ("GridWorld", {"layout": "S.\n..."}, "row 1 has 3 cells"),
        ("GridWorld", {"layout": "S?"}, r"row 0 holds '\?'"),
        ("GridWorld", {"layout": ""}, "no start"),
        ("GridWorld", {"layout": "SG", "nrows": 3}, "a map already sets"),
        ("FourRoom", {"difficulty": 3}, "difficulty: should be less"),
        ("NRoom", {"initial_state_distribution": "edge"}, "'center' or 'uniform'"),
        ("NRoom", {"room_size": 2, "include_traps": True}, "room_size of at least 3"),
        ("PBall2D", {"p": 0.5}, "p: should be greater"),
        ("PBall2D", {"p": np.nan}, "p: should be greater"),
        ("PBall2D", {"sigma": -1}, "sigma: should be greater"),
        ("PBall2D", {"reward_amplitudes": [1, 1]}, "one entry for each bump"),
        ("PBall2D", {"action_list": [[1, 2, 3]]}, "B: should hold 2 × 3"),
        ("get_benchmark_env", {"level": 6}, "level: should be less"),
        ("TwinRooms", {"noise_room2": "loud"}, "noise_room2: should be a valid number"),
        ("MountainCar", {"goal_velocity": 1}, "goal_velocity: should be less"),
    ],
)
def test_bad_parameters_are_named(name, params, message):
    with pytest.raises(UserError, match=message):
        getattr(envs, name)(**params)


def test_a_misspelt_class_is_suggested_before_it_is_imported():
    with pytest.raises(UserError, match="Did you mean 'GridWorld'"):
        import_dotted("rlverdict.envs.GridWord")


def test_using_an_environment_imports_nothing_heavy():
    code = (
        "import sys, rlverdict.envs as envs; envs.GridWorld().step(0);"
        "print(*{'numba', 'matplotlib', 'scipy', 'torch', 'PIL', 'rlverdict.envs.ball'}"
        " & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
