from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import Limit, LSVIUCBAgent, OptQLAgent, QLearningAgent, UCBVIAgent
from rlverdict.agents.training_env import Transition
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP
from tests.agents.tabular import contract
from tests.agents.tabular.tasks import ONE_HOT, Renumbered, random_mdp

LEARNERS = {
    "q_learning": (QLearningAgent, {}),
    "optql": (OptQLAgent, {}),
    "optql_after": (OptQLAgent, {"add_bonus_after_update": True}),
    "ucbvi": (UCBVIAgent, {}),
    "ucbvi_by_stage": (UCBVIAgent, {"stage_dependent": True}),
    "ucbvi_real_time": (UCBVIAgent, {"real_time_dp": True}),
    "lsvi": (LSVIUCBAgent, {"feature_map_fn": ONE_HOT}),
    "lsvi_random": (LSVIUCBAgent, {"feature_map_fn": ONE_HOT, "bonus_scale_factor": 0}),
}
each_learner = pytest.mark.parametrize("name", LEARNERS)


def build(name, env, **overrides):
    agent_class, defaults = LEARNERS[name]
    return agent_class(env, **{"horizon": 9, "seed": 3, "n_episodes": 60, **defaults, **overrides})


def forbid_single_steps(monkeypatch):
    monkeypatch.setattr(FiniteMDP, "step", lambda *_: pytest.fail("the Python loop ran"))


@each_learner
@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    time_limit=st.sampled_from([1, 4, 20]),
    budget=st.sampled_from([{"steps": 1}, {"steps": 701}, {"episodes": 1}, {"episodes": 90}]),
)
def test_both_loops_give_the_same_bits(name, seed, time_limit, budget):
    env = gym.wrappers.TimeLimit(random_mdp(seed, low=-1, n_states=40), time_limit)
    fast, slow, mixed = (build(name, env, seed=seed, budget=budget) for _ in range(3))
    with pytest.MonkeyPatch.context() as monkeypatch:
        forbid_single_steps(monkeypatch)
        fast.fit()
    slow.history.step_records = []
    slow.fit()
    assert len(slow.history.step_records) == slow.history.episodes
    assert contract.outcome(fast) == contract.outcome(slow)
    for steps in range(0, fast.history.steps + 13, 13):
        mixed.history.step_records = [] if steps % 2 else None
        mixed.advance(Limit(steps=min(steps, fast.history.steps)))
    assert contract.outcome(mixed) == contract.outcome(slow)


def test_the_loops_agree_over_several_blocks_of_a_registered_environment(monkeypatch):
    env = gym.make("rlverdict/GridWorld-v0", max_episode_steps=12)
    fast, slow = (QLearningAgent(env, budget={"steps": 40_000}, seed=0) for _ in range(2))
    slow.history.step_records = []
    slow.fit()
    forbid_single_steps(monkeypatch)
    fast.fit()
    assert contract.outcome(fast) == contract.outcome(slow)


@each_learner
@settings(max_examples=4)
@given(pauses=st.lists(st.integers(0, 500), min_size=2, max_size=4))
def test_pauses_change_nothing(name, pauses):
    contract.check_pauses_change_nothing(
        partial(build, name, random_mdp(1, n_states=30)), pauses, 0
    )


@each_learner
def test_policies_round_trip(name):
    contract.check_policy_round_trip(partial(build, name, random_mdp(2)), range(5))


@each_learner
def test_search_spaces_are_valid(name):
    contract.check_search_space(LEARNERS[name][0], partial(build, name, Chain()))


@each_learner
def test_spaces_may_start_anywhere(name):
    plain, renumbered = build(name, random_mdp(4)), build(name, Renumbered(random_mdp(4)))
    np.testing.assert_array_equal(*(a.fit()["episode_rewards"] for a in (plain, renumbered)))
    actions = [renumbered.policy(state - 3, 2) - 7 for state in range(5)]
    np.testing.assert_array_equal(np.eye(3)[actions], plain.action_probabilities(2))


@each_learner
def test_training_goes_on_after_a_dropped_episode(name):
    agents = build(name, Chain()), build(name, Chain())
    agents[1].history.step_records = []
    for agent in agents:
        agent.advance(Limit(steps=13))
        agent.env.replace(Chain(), seed=5)
        agent.end_episode()
        agent.fit()
    assert agents[0].history.steps == 60 * 9 + 4
    assert contract.outcome(agents[0]) == contract.outcome(agents[1])


@pytest.mark.parametrize("method", ["act", "learn", "end_episode"])
def test_a_subclass_has_its_own_methods_called(method):
    calls = []

    def counted(self, *arguments):
        calls.append(arguments)
        return getattr(OptQLAgent, method)(self, *arguments)

    type("Mine", (OptQLAgent,), {method: counted})(Chain(), horizon=5, n_episodes=3).fit()
    assert len(calls) == (3 if method == "end_episode" else 15)


def test_a_limit_that_is_only_declared_cuts_nothing_in_either_loop():
    env = Chain()
    env.max_episode_steps = 4
    fast, slow = build("optql", env), build("optql", env)
    slow.history.step_records = []
    fast.fit(), slow.fit()
    assert set(fast.history.lengths) == set(slow.history.lengths) == {9}


def test_a_recording_wrapper_sees_every_episode():
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(Chain(), 9))
    agent = build("optql", env)
    np.testing.assert_array_equal(agent.fit()["episode_rewards"], agent.env.return_queue)


@each_learner
def test_bad_indices_never_reach_compiled_code(name):
    agent, step = build(name, Chain()), Transition(0, 0, 0.0, 0, False, False, 0)
    for bad in ({"observation": 5}, {"next_observation": -1}, {"action": 2}):
        with pytest.raises(UserError, match="outside its space"):
            agent.learn(step._replace(**bad))
    if name != "q_learning":
        agent.horizon += 1
        with pytest.raises(UserError, match="stages 0 to 8"):
            agent.fit()
