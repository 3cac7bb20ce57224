"""The three estimators against closed forms, and the bonus inside each deep agent."""

import copy
import math
import warnings

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import A2CAgent, DQNAgent, Limit, PPOAgent, SACAgent, Transition
from rlverdict.agents.bonuses.bonus import BonusSettings, make_bonus
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import UserError
from rlverdict.store.code_digest import module_digests
from tests.agents.deep.probes import Bandit, recording
from tests.agents.deep.small_agents import make, state_of

SQUARE, TWO = Box(0, 1, (2,)), Discrete(2)
ONLINE = "online_discretization_counter"


def switched_on(estimator, kwargs=None, **recipe):
    recipe.update(uncertainty_estimator_fn=estimator, uncertainty_estimator_kwargs=kwargs)
    return {"use_bonus": True, "uncertainty_estimator_kwargs": recipe}


def bonus_of(estimator, kwargs=None, observations=SQUARE, actions=TWO, **recipe):
    settings = BonusSettings.parse(switched_on(estimator, kwargs, **recipe))
    return make_bonus(settings, Bandit(observations, actions), np.random.default_rng(0))


def visit(bonus, state, action=0):
    return bonus.bonus(Transition(state, action, 0.0, state, False, False, 0))


@pytest.mark.parametrize(
    ("estimator", "power"),
    [
        ("discrete_counter", 0.5),
        (ONLINE, 1),
        ("rlverdict.agents.bonuses.counters.DiscreteCounter", 0.5),
        ("rlberry.exploration_tools.discrete_counter.DiscreteCounter", 0.5),
        (f"rlberry.exploration_tools.{ONLINE}.OnlineDiscretizationCounter", 1),
    ],
)
def test_a_repeated_pair_earns_a_power_of_its_count(estimator, power):
    bonus = bonus_of(estimator)
    found = [visit(bonus, [x, 0.55]) for x in (0.51, 0.55, 0.59)]
    assert found == pytest.approx([1, 2**-power, 3**-power])
    assert visit(bonus, [0.55, 0.55], action=1) == visit(bonus, [0.75, 0.55]) == 1


def test_the_source_of_every_estimator_is_in_a_runs_key():
    names = (
        "discrete_counter",
        ONLINE,
        "rlberry.exploration_tools.torch.rnd.RandomNetworkDistillation",
    )
    modules = {type(bonus_of(name).estimator).__module__ for name in names}
    assert len(modules) == 3 and modules <= module_digests(["rlverdict.agents.PPOAgent"]).keys()


def test_the_bonus_is_scaled_and_then_capped():
    bonus = bonus_of("discrete_counter", {"rate_power": "1"}, bonus_scale_factor=6, bonus_max=2.5)
    assert [visit(bonus, [0, 0]) for _ in range(4)] == pytest.approx([2.5, 2.5, 2, 1.5])
    assert bonus.statistics()["exploration_bonus"] == pytest.approx(8.5 / 4)
    assert "exploration_bonus" not in bonus.statistics()


@given(st.lists(st.tuples(st.integers(3, 6), st.sampled_from([-0.9, -0.1, 0.1, 1.0])), min_size=1))
def test_counts_and_their_entropy_follow_the_visits(visits):
    bonus = bonus_of("discrete_counter", {"n_bins_actions": 2}, Discrete(4, start=3), Box(-1, 1))
    pairs = [(state, action > 0) for state, action in visits]
    for t, (state, action) in enumerate(visits):
        assert visit(bonus, state, [action]) == pytest.approx(
            pairs[: t + 1].count(pairs[t]) ** -0.5
        )
    states = [state for state, _ in visits]
    shares = [states.count(state) / len(states) for state in set(states)]
    statistics = bonus.statistics()
    assert statistics["n_visited_states"] == len(shares)
    assert statistics["visit_entropy"] == pytest.approx(-sum(p * math.log2(p) for p in shares))


def test_a_full_cover_warns_once_and_leaves_far_states_unknown():
    bonus = bonus_of(ONLINE, {"max_repr": 3}, Box(0, 10, (1,)))
    with warnings.catch_warnings(action="error"):  # The box's side makes min_dist one unit.
        assert [visit(bonus, [x]) for x in (0, 2, 4, 4.9)] == [1, 1, 1, 0.5]
    with pytest.warns(UserWarning, match="Raise max_repr") as caught:
        assert [visit(bonus, [9]) for _ in range(3)] == [1, 1, 1]
    assert len(caught) == 1 and bonus.estimator.count([9], 0) == 0
    assert bonus.statistics()["n_visited_states"] == 3


def test_rnd_tires_of_a_state_and_its_target_never_changes():
    bonus = bonus_of("rnd", {"update_period": 2, "with_action": True})
    rnd = bonus.estimator
    target = copy.deepcopy(rnd.target.state_dict())
    x = torch.tensor([[1.0, 0.0]])
    distance = (rnd.predictor(x) - rnd.target(x))[0, 10:].norm().item()
    found = [visit(bonus, [1, 0], 1) for _ in range(160)]
    assert found[0] == pytest.approx(distance)
    assert found[-1] < found[0] / 10 and found[-1] < rnd.measure([1, 0], 0) / 5
    torch.testing.assert_close(rnd.target.state_dict(), target, rtol=0, atol=0)


def test_rnd_remembers_an_old_state_only_by_replay():
    errors = {}
    for memory_size in (1, 1000):
        bonus = bonus_of("rnd", {"update_period": 1, "memory_size": memory_size})
        for state in [[1, 0]] * 60 + [[0, 1]] * 90:
            visit(bonus, state)
        errors[memory_size] = bonus.estimator.measure([1, 0], 0)
    assert errors[1000] < errors[1] / 5


class Constant:
    def __init__(self, observation_space, action_space, value):
        self.value, self.states = value, []

    def update(self, state, action, next_state, reward):
        self.states.append(state)

    def measure(self, state, action):
        return self.value


def test_a_users_estimator_cannot_punish_or_hide_a_nan():
    assert visit(bonus_of(Constant, {"value": -1}), [0, 0]) == 0
    with pytest.raises(Diverged, match="bonus is nan"):
        visit(bonus_of(Constant, {"value": math.nan}, bonus_max=1), [0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("discrete_count",), "uncertainty_estimator_fn: .*Did you mean 'discrete_counter'"),
        (("math.pi",), "class or a function"),
        ((lambda observations, actions: 3,), "needs the methods"),
        ((Constant,), "value: this argument is required"),
        (("rnd", {"batch_sise": 1}), "kwargs.batch_sise: .*Did you mean 'batch_size'"),
        (("rnd", {"with_action": True}, SQUARE, SQUARE), "with_action: this needs Discrete"),
        (("rlberry.exploration_tools.Other",), "no estimator 'Other'"),
        (("discrete_counter", {}, Box(0, np.inf)), "bounded Box"),
        (("discrete_counter", {}, Box(0, np.finfo(np.float32).max)), "bounded Box"),
        (("discrete_counter", {}, Box(0, 1, (30,))), "n_bins_obs: .*too many"),
        ((ONLINE, {}, MultiBinary(2)), "needs a Box"),
        ((ONLINE, {"scaling": [1]}), "scaling: give 2 numbers"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        bonus_of(*arguments)


@pytest.mark.parametrize("use_bonus", [True, False])
@pytest.mark.parametrize("agent_class", [PPOAgent, A2CAgent, DQNAgent, SACAgent])
def test_the_bonus_is_learnt_from_and_not_reported(agent_class, use_bonus):
    is_on_policy = agent_class in (PPOAgent, A2CAgent)
    env = Bandit(Discrete(1), Box(-1, 1) if agent_class is SACAgent else Discrete(1), lambda *_: 2)
    options = {**switched_on("discrete_counter", {"n_bins_actions": 1}), "use_bonus": use_bonus}
    agent_class = recording(agent_class) if is_on_policy else agent_class
    agent = make(agent_class, env, 16, frame_stack=2, **options)
    assert agent.fit()["episode_rewards"].tolist() == [2] * 16
    if is_on_policy:
        learnt = torch.cat([batch.returns for batch in agent.batches])
        assert ("n_visited_states" in agent.history.scalars) == use_bonus
    else:
        learnt = agent.replay.columns.rewards[:16]
    np.testing.assert_allclose(learnt, 2 + use_bonus / np.sqrt(np.arange(1, 17)), rtol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "kwargs"), [("discrete_counter", {}), (ONLINE, {}), ("rnd", {"update_period": 4})]
)
def test_a_pickle_in_mid_rollout_changes_nothing(estimator, kwargs):
    options = switched_on(estimator, kwargs)
    whole, split = (make(PPOAgent, "Pendulum-v1", 24, **options) for _ in range(2))
    split.advance(Limit(steps=11))
    split = cloudpickle.loads(cloudpickle.dumps(split))
    whole.fit(), split.fit()
    np.testing.assert_equal(state_of(split), state_of(whole))
    assert len(whole.history.scalars["exploration_bonus"][1]) == 3
