"""Actions of several parts, and action masks."""

import itertools
import warnings

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import A2CAgent, DQNAgent, Limit, PPOAgent, PQNAgent, RandomAgent
from rlverdict.agents.action_parts import ActionParts, masked
from rlverdict.agents.deep.distributions import Categoricals
from rlverdict.common.errors import UserError
from rlverdict.engine.jobs.rollouts import Player
from rlverdict.testing import check_agent
from tests.agents.deep.probes import Bandit, recording
from tests.agents.deep.small_agents import make, state_of

LEARNERS = [PPOAgent, A2CAgent, DQNAgent, PQNAgent]
DIALS = MultiDiscrete([[3], [2]], np.int32, start=[[-1], [5]])
SPACES = [Discrete(4, start=2), DIALS, MultiBinary((1, 2))]


def choices_of(space):
    """The values that each part can take."""
    if isinstance(space, MultiBinary):
        return [range(2)] * np.prod(space.shape)
    counts = space.n if isinstance(space, Discrete) else space.nvec
    return [range(s, s + n) for s, n in zip(np.ravel(space.start), np.ravel(counts), strict=True)]


class Rules(gym.Env):
    """Allows a random few of each part's choices, and raises on any other. It allows nothing at
    its end, and gives no mask in every `unmasked`-th episode."""

    observation_space, max_episode_steps = Box(0, 1, (2,)), 5

    def __init__(self, action_space, unmasked=0):
        self.action_space, self.unmasked, self.episode = action_space, unmasked, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode = 0, self.episode + 1
        return self.show()

    def step(self, action):
        assert action in self.action_space
        if not all(a in own for a, own in zip(np.ravel(action), self.allowed, strict=True)):
            raise PermissionError(action)
        self.t += 1
        observation, info = self.show()
        return observation, float(np.sum(action)), self.t == 5, False, info

    def show(self):
        rng, self.allowed = self.np_random, choices_of(self.action_space)
        observation = rng.random(2, np.float32)
        if self.unmasked and self.episode % self.unmasked == 0:
            return observation, {}
        every = self.allowed
        self.allowed = [rng.choice(own, 2 * (self.t < 5)) for own in every]
        mask = np.concatenate([np.isin(*pair) for pair in zip(every, self.allowed, strict=True)])
        return observation, {"action_mask": mask.astype(np.int8)}


def build(agent_class, env, steps=48, **settings):
    if agent_class is RandomAgent:
        return RandomAgent(env, seed=0, budget={"steps": steps}, **settings)
    return make(agent_class, env, steps, **settings)


# Several parts


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3).map(MultiDiscrete)
    | st.integers(1, 3).map(MultiBinary),
    st.integers(0, 999),
    st.booleans(),
)
def test_probabilities_are_those_of_the_joint_distribution(space, seed, has_mask):
    """By listing every whole action, whose weight is the exponential of its parts' logits."""
    rng, parts = np.random.default_rng(seed), ActionParts(space)
    distribution, ranges = Categoricals(parts), choices_of(space)
    outputs = rng.normal(size=distribution.n_outputs).astype(np.float32)
    mask = parts.usable(rng.random(parts.n_entries) < (0.6 if has_mask else 1))
    ends = np.cumsum(list(map(len, ranges)))[:-1]
    logits = [[0, x] for x in outputs] if parts.is_binary else np.split(outputs, ends)
    own_weights = [np.exp(x) * m for x, m in zip(logits, np.split(mask, ends), strict=True)]
    actions = np.array(list(itertools.product(*ranges)))
    weights = np.array([np.prod(list(map(np.take, own_weights, action))) for action in actions])
    expected = weights / weights.sum()

    stored = np.hstack([actions, np.tile(mask, (len(actions), 1))]) if has_mask else actions
    batch = torch.tensor(outputs).repeat(len(actions), 1)
    log_probs, entropy = distribution.log_prob_and_entropy(batch, torch.tensor(stored))
    np.testing.assert_allclose(log_probs.exp(), expected, atol=1e-6)
    assert entropy.item() == pytest.approx(-expected @ np.log(expected + (expected == 0)), abs=1e-5)
    scores = masked(np.tile(outputs, (4000, 1)), mask)
    shares = (distribution.sample(scores, rng)[:, None] == actions).all(axis=2).mean(axis=0)
    np.testing.assert_allclose(shares, expected, atol=0.035)
    assert distribution.mode(scores)[0].tolist() == actions[expected.argmax()].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("space", "best"), [(DIALS, [[1], [5]]), (MultiBinary(3), [1, 0, 1])])
@pytest.mark.parametrize("agent_class", LEARNERS)
def test_each_part_of_an_action_is_learnt(agent_class, space, best):
    env = Bandit(Discrete(1), space, lambda s, a: np.mean(a == best))
    exploring = {"exploration_final_eps": 1} if agent_class in (DQNAgent, PQNAgent) else {}
    rate = 0.2 if agent_class is PQNAgent else 0.03
    agent = make(agent_class, env, 320, learning_rate=rate, **exploring)
    agent.fit()
    assert agent.policy(0).tolist() == agent.to_torch()(torch.zeros(1))[0].tolist() == best


@pytest.mark.parametrize("agent_class", [DQNAgent, PQNAgent])
def test_q_learning_refuses_too_many_combinations(agent_class):
    with pytest.raises(UserError, match=r"has 2,048 of them.*Use ppo"):
        make(agent_class, Bandit(Discrete(1), MultiBinary(11)))


# Masks


@pytest.mark.parametrize("space", SPACES, ids=repr)
@pytest.mark.parametrize("agent_class", [*LEARNERS, RandomAgent])
def test_only_allowed_actions_are_taken(agent_class, space):
    with warnings.catch_warnings(action="error"):
        agent = build(agent_class, Rules(space, unmasked=3))
        agent.fit()
    env, is_deep = Rules(space), agent_class is not RandomAgent
    for seed in range(8):
        observation, info = env.reset(seed=seed)
        mask = info["action_mask"]
        action = agent.policy(observation, action_mask=mask)
        if is_deep:
            exported = agent.to_torch()(torch.tensor(observation)[None], torch.tensor(mask)[None])
            assert (
                exported[0].numpy() in space and exported[0].tolist() == np.array(action).tolist()
            )
        if agent_class in (PPOAgent, A2CAgent):
            action = agent.policy(observation, deterministic=False, action_mask=mask)
        env.step(action)
    with pytest.raises(PermissionError):
        build(agent_class, Rules(space), use_action_mask=False).fit()


@pytest.mark.parametrize("agent_class", [RandomAgent, DQNAgent, PQNAgent])
def test_random_actions_are_uniform_among_those_allowed(agent_class):
    taken = []

    class Fixed(Bandit):
        def action_masks(self):
            return [True, False, True, True]

        def step(self, action):
            taken.append(action)
            return super().step(action)

    options = {DQNAgent: {"gradient_steps": 0}, PQNAgent: {"n_steps": 300}}.get(agent_class)
    options = {**options, "exploration_final_eps": 1} if options else {}
    build(agent_class, Fixed(Discrete(1), Discrete(4)), 1200, **options).fit()
    np.testing.assert_allclose(np.bincount(taken) / 1200, np.array([1, 0, 1, 1]) / 3, atol=0.04)


class Alternating(gym.Env):
    """Two states in turn, each of which allows only the action of its own number, and pays 1."""

    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = 1 - self.state
        return self.state, 1.0, False, False, {}

    def action_masks(self):
        return np.arange(2) == self.state


class Table(torch.nn.Linear):
    def __init__(self, n_inputs, n_outputs, **_):
        super().__init__(n_inputs, n_outputs, bias=False)


@pytest.mark.parametrize(
    ("agent_class", "options", "targets"),
    [
        (DQNAgent, {}, [1 + 4 / 2, 1 + 2 / 2]),
        (DQNAgent, {"double": True, "n_steps": 2, "horizon": None}, [1.5 + 2 / 4, 1.5 + 4 / 4]),
        (PQNAgent, {"q_lambda": 0}, [1 + 4 / 2, 1 + 2 / 2]),
    ],
)
def test_a_target_takes_the_best_action_that_the_next_state_allows(agent_class, options, targets):
    """The allowed actions are worth 2 and 4, and the others 100. Episodes are cut after 3 steps."""
    options = {"gamma": 0.5, "horizon": 3, "q_net_fn": Table, **options}
    agent = make(recording(agent_class), Alternating(), 8, **options)
    for network in (agent.q_net, getattr(agent, "target_net", agent.q_net)):
        network.weight.data = torch.tensor([[2.0, 100], [100, 4]])
    agent.fit()
    [batch] = agent.batches
    expected = torch.tensor(targets)[batch.choices]
    if agent_class is PQNAgent:
        assert torch.equal(batch.returns, expected)
        return
    is_whole = batch.discounts == 0.5**agent.settings.n_steps
    batch = batch._make(column[is_whole] for column in batch)
    values = torch.tensor([2.0, 4])[batch.choices]
    assert agent.loss(batch) == torch.nn.functional.smooth_l1_loss(values, expected[is_whole])
    assert agent.loss(batch._replace(next_action_masks=None)) > 20


@pytest.mark.parametrize("fused", [True, False])
def test_a_forced_action_has_no_entropy_and_teaches_the_actor_nothing(fused):
    agent = make(PPOAgent, Alternating(), 16, fused=fused, entr_coef=0.1)
    before = agent.export_policy()
    agent.fit()
    assert list(agent.history.scalars["entropy"][1]) == [0, 0]
    np.testing.assert_equal(agent.export_policy(), before)


@pytest.mark.parametrize(
    ("agent_class", "options"),
    [
        (PPOAgent, {"entr_coef": 0.1, "k_epochs": 3, "n_envs": 2}),
        (A2CAgent, {"entr_coef": 0.1}),
        (DQNAgent, {"n_steps": 3, "buffer_size": 20, "dueling": True}),
        (DQNAgent, {"double": True}),
    ],
)
def test_fused_updates_follow_masks_as_torch_does(agent_class, options):
    env, options = Rules(Discrete(4), unmasked=3), {"learning_rate": 0.01, **options}
    fused, plain = (make(agent_class, env, 64, fused=f, **options) for f in (True, False))
    assert fused.fit()["implementation"]["update"] == "fused"
    plain.fit()
    torch.testing.assert_close(state_of(fused)[0], state_of(plain)[0], rtol=0, atol=2e-5)


@pytest.mark.parametrize("agent_class", LEARNERS)
def test_masks_survive_pauses_and_pickles(agent_class):
    whole, split = (make(agent_class, Rules(DIALS, unmasked=3), 30) for _ in range(2))
    whole.fit()
    for steps in (3, 7, 13, 30):
        split.advance(Limit(steps=steps))
        split = cloudpickle.loads(cloudpickle.dumps(split))
    np.testing.assert_equal(state_of(split), state_of(whole))


def test_check_agent_gives_a_policy_its_masks():
    assert check_agent("random", Rules(DIALS), steps=20)["save and load"] == "passed"


def test_a_mask_of_another_size_is_refused_with_the_cure():
    with pytest.raises(UserError, match=r"has 2 entries.*needs 4.*use_action_mask: false"):
        make(PPOAgent, Rules(MultiBinary(2))).policy([0, 0], action_mask=[1, 0])


def test_a_variant_that_knows_nothing_of_masks_follows_them_or_is_told():
    class Usual(A2CAgent):
        def update(self, batch):
            features, choices, old_log_probs, _, _ = batch
            assert torch.equal(self.log_prob_and_entropy(features, choices)[0], old_log_probs)
            assert not old_log_probs.any()

    class Indexing(A2CAgent):
        def update(self, batch):
            self.policy_net(batch.features).gather(1, batch.choices.unsqueeze(1))

    class OwnTarget(DQNAgent):
        def loss(self, batch):
            return self.q_net(batch.next_features).max()

    class OwnPolicy(PPOAgent):
        def policy(self, observation, h=0):
            return super().policy(observation, h)

    make(Usual, Alternating(), 8).fit()
    make(Indexing, Alternating(), 8, use_action_mask=False).fit()
    with pytest.warns(UserWarning, match="does not call log_prob_and_entropy"):
        make(Indexing, Alternating(), 8).fit()
    with pytest.warns(UserWarning, match="next_action_masks"):
        make(OwnTarget, Alternating(), 8).fit()
    with pytest.warns(UserWarning, match="ignores the environment's action masks"):
        (own := make(OwnPolicy, Alternating(), 8)).fit()
    (unmasked := make(PPOAgent, Alternating(), 8, use_action_mask=False)).fit()
    np.testing.assert_equal(state_of(own), state_of(unmasked))


class ForbidsOnOddSteps(gym.Env):
    """It gives a mask only when it forbids something."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = -float(self.t % 2 and action == 0)
        self.t += 1
        info = {"action_mask": [0, 1]} if self.t % 2 else {}
        return np.zeros(1, np.float32), reward, self.t == 6, False, info


@pytest.mark.parametrize("agent_class", [PPOAgent, DQNAgent, PQNAgent])
def test_masks_that_come_now_and_then_are_followed(agent_class):
    agent = make(agent_class, ForbidsOnOddSteps, 96)
    assert set(agent.fit()["episode_rewards"]) == {0}

    def first_allowed(observation, h, mask):
        return 0 if mask is None else int(mask.argmax())

    assert next(Player(ForbidsOnOddSteps(), 6).episodes(first_allowed, 0)).total == 0
