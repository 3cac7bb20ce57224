import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import ace_reference
from rlverdict.agents.history import Diverged
from rlverdict.agents.linear import ace_update
from rlverdict.agents.linear.ace import ACEAgent, ACELearner
from rlverdict.agents.linear.tile_coder import encode, tile_coder
from rlverdict.common.errors import UserError
from rlverdict.envs import Counterexample, PuddleWorld, gym_make
from tests.offpolicy.streams import recorded, towards_the_goal

STEPS = {"alpha_a": 0.001, "alpha_w": 0.02, "alpha_v": 0.01, "lambda_c": 0.6, "eta": 0.7}
PAPER = {"gamma": 1, "critic": "exact", "actor_groups": [0, 1, 1], "initial_policy": [0.9, 0.1]}


@pytest.fixture(scope="module")
def experience():
    rows = recorded(PuddleWorld(), 300, towards_the_goal)
    assert rows["terminal"].sum() > 2
    return rows


def active(coder, state):
    indices = np.zeros(coder.n_active, np.int64)
    encode(coder, np.array(state, float), indices)
    return indices.tolist()


def test_the_default_tile_coder_on_the_unit_square():
    coder = tile_coder(Box(0, 1, (2,)), 4, 8, True)
    assert active(coder, (0.3, 0.7)) == [11, 41, 66, 86, 116, 141, 166, 192, 200]
    assert active(coder, (0, 0)) == list(range(0, 201, 25))


@given(st.lists(st.floats(), min_size=3, max_size=3), st.integers(1, 9))
def test_any_state_activates_one_feature_of_each_tiling(state, tilings):
    coder = tile_coder(Box(-2, 3, (3,)), (1, 2, 4), tilings, False)
    assert [index // 30 for index in active(coder, state)] == list(range(tilings))


@pytest.mark.parametrize("interest", ["uniform", "episodic"])
@pytest.mark.parametrize(
    "flag", [{}, {"direct_f": True}, {"normalize": True}, {"direct_f": True, "normalize": True}]
)
@pytest.mark.parametrize(
    "critic", [{"critic": "etd"}, {"critic": "tdc"}, {}, {"all_actions": True}]
)
def test_every_variant_equals_plain_numpy(experience, critic, flag, interest):
    settings = {**STEPS, **critic, **flag, "interest": interest, "gamma": 0.9}
    learner = ACELearner(PuddleWorld(), **settings)
    learner.learn(experience[:77])
    learner.learn(experience[77:])
    expected = ace_reference.ace(experience, PuddleWorld(), **settings)
    assert np.abs(expected).max() > 1e-6
    np.testing.assert_allclose(learner.weights, expected, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("interest", ["uniform", "episodic"])
def test_on_policy_the_follow_on_trace_is_geometric_and_a_cut_restarts_it(interest):
    env = gym_make("rlverdict/PuddleWorld-v0", max_episode_steps=5)
    learner = ACELearner(env, **{**STEPS, "alpha_a": 0}, gamma=0.5, interest=interest)
    for t, row in enumerate(recorded(env, 12)):
        learner.learn(np.array([row]))
        expected = 2 - 0.5 ** (t % 5) if interest == "uniform" else 0.5 ** (t % 5)
        assert learner.emphasis.carried[ace_update.FOLLOW_ON] == pytest.approx(expected)


@pytest.mark.parametrize("eta", [0, 0.25, 1])
def test_the_expected_update_on_the_counterexample_is_the_papers(eta):
    mu, step, mean = [0.25, 0.75], 1e-7, 0
    for first, second in np.ndindex(2, 2):
        learner = ACELearner(Counterexample(), alpha_a=step, eta=eta, **PAPER)
        before, reward = learner.weights.copy(), [[2, 0], [0, 1]][first][second]
        chances = [mu[first], mu[second]]
        episode = [0, 1 + first], [first, second], chances, [0, reward], [1 + first, 0]
        learner.update(*episode, [False, True], [False, False])
        mean += np.prod(chances) * (learner.weights - before)[0] / (2 * step)
        follow_on = learner.emphasis.carried[ace_update.FOLLOW_ON]
        assert follow_on == pytest.approx([4.6, 17 / 15][first])
    np.testing.assert_allclose(mean, [0.0765, -0.01125 + 0.0765 * eta], rtol=1e-4)


def test_an_overflow_is_divergence(experience):
    with pytest.raises(Diverged):
        ACELearner(PuddleWorld(), **{**STEPS, "alpha_a": 0, "alpha_w": 1e9}).learn(experience)


def test_the_agent_learns_online_what_the_learner_would_from_the_same_steps():
    steps = []

    class Recording(ACEAgent):
        def learn(self, t):
            steps.append((t.observation, t.action, 0.25, *t[2:6]))
            super().learn(t)

    agent = Recording(PuddleWorld(), seed=0, budget={"steps": 200}, horizon=30, **STEPS)
    agent.fit()
    learner = ACELearner(PuddleWorld(), **STEPS)
    learner.update(*zip(*steps, strict=True))
    assert learner.weights.any()
    np.testing.assert_array_equal(agent.export_policy()["weights"], learner.weights)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("rlverdict/PuddleWorld-v0", {"critic": "TDC", "alpha_v": None}, "alpha_v: this variant"),
        ("rlverdict/PuddleWorld-v0", {"critic": "exact"}, "needs a finite MDP"),
        ("rlverdict/PuddleWorld-v0", {"num_tiles_per_dim": [4]}, "needs 2 entries"),
        ("rlverdict/PuddleWorld-v0", {"num_tiles_per_dim": 10**9}, "fewer tiles"),
        ("rlverdict/PuddleWorld-v0", {"initial_policy": [1]}, "needs 4 numbers"),
        ("rlverdict/Counterexample-v0", {"actor_groups": [0, 1]}, "each discrete state"),
        ("CartPole-v1", {}, "observation_bounds"),
    ],
)
def test_bad_settings_are_named(env, settings, message):
    with pytest.raises(UserError, match=message):
        ACEAgent(env, **STEPS | settings)
