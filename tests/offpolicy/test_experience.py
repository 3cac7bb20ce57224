from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from rlverdict.agents.linear.ace import ACELearner
from rlverdict.common.errors import UserError
from rlverdict.envs import Counterexample, PuddleWorld, gym_make
from rlverdict.offpolicy import experience
from rlverdict.offpolicy.compiled_rollouts import dynamics_of
from rlverdict.offpolicy.rollouts import Rollouts, require_settable_state
from tests.offpolicy.streams import recorded, towards_the_goal

STILL = {"alpha_a": 0, "alpha_w": 0, "lambda_c": 0, "eta": 0}


def test_each_action_is_drawn_at_its_own_state_and_its_probability_is_stored():
    chances = np.array([[0.5, 0.5], [1, 0], [0.1, 0.9]])
    rows = recorded(Counterexample(), 4000, chances.__getitem__)
    np.testing.assert_array_equal(rows["mu_t"], chances[rows["s_t"], rows["a_t"]])
    shares = [rows["a_t"][rows["s_t"] == state].mean() for state in range(3)]
    np.testing.assert_allclose(shares, chances[:, 1], atol=0.03)
    np.testing.assert_array_equal(
        rows[["s_tp1", "a_tp1"]][:-1].tolist(), rows[["s_t", "a_t"]][1:].tolist()
    )


def test_a_cut_keeps_the_true_next_state():
    rows = recorded(gym_make("rlverdict/Counterexample-v0", max_episode_steps=1), 20)
    assert rows["truncated"].all() and not rows["terminal"].any() and not rows["s_t"].any()
    np.testing.assert_array_equal(rows["s_tp1"], 1 + rows["a_t"])


def test_excursion_starts_follow_the_behaviour_though_episodes_have_one_length():
    rows = experience.stream(Counterexample(), lambda state: (0.25, 0.75), 0)
    starts = np.ravel(list(islice(experience.spaced_states(rows, 2, 0), 3000)))
    np.testing.assert_allclose(np.bincount(starts) / 3000, [0.5, 0.125, 0.375], atol=0.025)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("a_t", 4, "from 0 to 3"), ("mu_t", 0, "above 0"), ("s_t", np.nan, "finite")],
)
def test_a_users_bad_row_is_named(tmp_path, field, value, message):
    env = PuddleWorld()
    rows = recorded(env, 9, towards_the_goal)
    rows[field][5] = value
    np.save(tmp_path / "mine.npy", rows)
    with pytest.raises(UserError, match=f"{field}.*{message}.*run 0, row 5"):
        experience.brought(tmp_path / "mine.npy", rows.dtype, 1, 9, env)


def test_rollouts_estimate_the_counterexamples_values():
    env = Counterexample()
    learner = ACELearner(env, **STILL, initial_policy=[0.9, 0.1])
    starts = np.tile([0, 1, 2], 20_000)
    returns = Rollouts(learner, env, 9, len(starts), starts, 0).returns(learner.weights, 1)
    np.testing.assert_allclose(returns.reshape(-1, 3).mean(0), [1.63, 1.8, 0.1], atol=0.02)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("PuddleWorld", None),
        ("PuddleWorld", (0.9, 0.9)),
        ("ClassicMountainCar", (0.42, 0.014)),
        ("Chain", 3),
    ],
)
def test_compiled_rollouts_agree_with_the_environments_own_steps(name, start):
    env = gym_make(f"rlverdict/{name}-v0")
    wrapped = gym.wrappers.TransformReward(gym_make(f"rlverdict/{name}-v0"), float)
    assert dynamics_of(env) is not None and dynamics_of(wrapped) is None
    learner = ACELearner(env, **STILL)
    weights = np.random.default_rng(0).normal(0, 0.3, learner.weights.shape)

    def returns(env, n):
        starts = None if start is None else np.array([start] * n)
        return Rollouts(learner, env, 8, n, starts, 0).returns(weights, 1)

    fast, slow = returns(env, 3000), returns(wrapped, 150)
    assert slow.std() > 0 and stats.ttest_ind(fast, slow).pvalue > 0.01
    np.testing.assert_array_equal(returns(env, 5), fast[:5])


def test_an_environment_whose_state_cannot_be_set_has_no_excursions():
    require_settable_state(gym_make("MountainCar-v0"))
    with pytest.raises(UserError, match="objectives"):
        require_settable_state(gym_make("Acrobot-v1"))
