"""DQN, SAC and TD3 as a whole: what they learn, and how they pause, resume and fail."""

import warnings

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import DQNAgent, Limit, SACAgent, TD3Agent
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import SettingError, UserError
from rlverdict.envs import Chain, FiniteMDP
from tests.agents.deep.probes import Bandit, Counter
from tests.agents.deep.small_agents import make, state_of

FALLING = {"learning_rate": 0.03, "learning_rate_schedule": "linear"}
BOTH = [(DQNAgent, "CartPole-v1"), (SACAgent, "Pendulum-v1"), (TD3Agent, "Pendulum-v1")]


def with_noise(n_inputs, n_outputs, hidden_sizes):
    layers = torch.nn.Linear(n_inputs, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8, n_outputs))


def continuous(env):
    return gym.wrappers.TransformAction(env, lambda action: 0, Box(-1, 1))


@pytest.mark.parametrize(("terminal_states", "value"), [((), 1 / (1 - 0.8)), ((0,), 1)])
@pytest.mark.parametrize("agent_class", [DQNAgent, SACAgent, TD3Agent])
def test_values_look_past_a_time_limit_and_not_past_termination(
    agent_class, terminal_states, value
):
    """One state paying 1. Taking the cut for an end would give a value of at most 1 + γ."""
    env = FiniteMDP([[1.0]], [[[1.0]]], terminal_states=terminal_states)
    options = {"gamma": 0.8, "horizon": 2, "n_steps": 3, "train_freq": 1, **FALLING}
    if agent_class is DQNAgent:
        agent = make(DQNAgent, env, 300, **options)
        agent.fit()
        found = agent.q_net(torch.ones(1, 1))
    else:
        own = {"ent_coef": 0} if agent_class is SACAgent else {}
        agent = make(agent_class, continuous(env), 150, tau=0.5, **own, **options)
        agent.fit()
        found = agent.critics(torch.ones(1, 1), torch.tensor(agent.policy(0))[None])
    np.testing.assert_allclose(found.detach(), value, rtol=0.04)


@pytest.mark.parametrize("variant", [{}, {"double": True, "dueling": True}])
def test_dqn_finds_the_optimal_values_while_acting_at_random(variant):
    """Action 1 leads to state 1, where it pays 1: V* = (γ, 1)/(1 − γ), and Q* = r + γV*."""
    env = FiniteMDP([[0.25, 0], [0, 1]], [[[1, 0], [0, 1]], [[1, 0], [0, 1]]])
    options = {"exploration_final_eps": 1, "gamma": 0.5, "train_freq": 1, **FALLING, **variant}
    agent = make(DQNAgent, env, 600, **options)
    agent.action_probabilities()
    agent.fit()
    np.testing.assert_allclose(agent.q_net(torch.eye(2)).detach(), [[0.75, 1], [0.5, 2]], atol=0.02)
    assert agent.action_probabilities().tolist() == [[0, 1], [0, 1]]
    assert agent.policy(0) == 1


def test_sac_learns_the_best_action_at_the_entropy_asked_for():
    """The optimal policy for the reward −(x − x*)² is Gaussian with variance α/2."""
    env = Bandit(Discrete(1), Box(0, 4, (1, 1)), lambda s, a: -np.square(a - 2.6).sum())
    options = {"ent_coef": "auto_0.1", "target_entropy": -0.2, "train_freq": 1, "batch_size": 64}
    agent = make(SACAgent, env, 400, q_net_kwargs={"hidden_sizes": [32]}, **options, **FALLING)
    agent.fit()
    assert agent.policy(0) == pytest.approx(2.6, abs=0.15)
    _, log_probs = agent.sample_actions(torch.ones(4000, 1))
    assert -log_probs.mean().item() == pytest.approx(-0.2, abs=0.15)
    drawn = [agent.policy(0, deterministic=False) for _ in range(300)]
    # Actions are choices stretched by 2, and a Gaussian's entropy is log(σ·√(2πe)).
    assert np.std(drawn) == pytest.approx(2 * np.exp(-0.2) / np.sqrt(2 * np.pi * np.e), rel=0.25)


def test_td3_learns_the_best_action():
    env = Bandit(Discrete(1), Box(0, 4, (1, 1)), lambda s, a: -np.square(a - 2.6).sum())
    options = {"action_noise": "normal", "action_noise_std": 0.4, "train_freq": 1, "batch_size": 64}
    agent = make(TD3Agent, env, 300, q_net_kwargs={"hidden_sizes": [32]}, **options, **FALLING)
    assert agent.policy(0) != pytest.approx(2.6, abs=0.3)
    agent.fit()
    assert agent.policy(0) == pytest.approx(2.6, abs=0.15)


@pytest.mark.parametrize("kind", [None, "normal", "ornstein_uhlenbeck"])
def test_action_noise_has_the_variance_of_its_process(kind):
    """From x = 0, x ← ρx + σ√dt·ξ has variance σ²·dt·(1 − ρ^2n)/(1 − ρ²) after n steps."""
    env = gym.wrappers.TransformAction(Counter([0] * 20, True), lambda _: 0, Box(0, 8, (500,)))
    options = {"action_noise": kind, "learning_starts": 0, "gradient_steps": 0}
    agent = make(TD3Agent, env, 80, **options)
    for weights in agent.policy_net.parameters():
        weights.data.zero_()
    agent.fit()
    noise = agent.replay.columns.choices[:80].reshape(4, 20, 500)
    rho, n = 1 - 0.15 * 0.01, np.arange(1, 21)
    drifting = 0.01 * (1 - rho ** (2 * n)) / (1 - rho**2)
    share = {None: 0, "normal": 1, "ornstein_uhlenbeck": drifting}[kind]
    np.testing.assert_allclose(np.square(noise).mean(axis=(0, 2)), 0.1**2 * share, rtol=0.12)


def test_a_noise_deviation_without_a_kind_of_noise_is_pointed_out():
    assert "no effect" in make(TD3Agent, "Pendulum-v1", action_noise_std=0.3).cautions()[0]
    assert not make(TD3Agent, "Pendulum-v1", action_noise_std=0.3, action_noise="normal").cautions()


def test_td3_learns_by_its_hooks_and_logs_the_mean_of_each():
    class Constant(TD3Agent):
        def critic_loss(self, batch):
            return 0 * super().critic_loss(batch) + 3

        def actor_loss(self, batch):
            return 0 * super().actor_loss(batch) + 5

    options = {"learning_starts": 0, "train_freq": 200, "policy_delay": 3}
    agent, untrained = (make(Constant, "Pendulum-v1", 2000, **options) for _ in range(2))
    agent.fit()
    np.testing.assert_equal(state_of(agent)[0], state_of(untrained)[0])
    logged = {name: list(values) for name, (_, values) in agent.history.scalars.items()}
    assert logged == {"critic_loss": [3, 3], "actor_loss": [5, 5]}


def test_epsilon_falls_over_its_share_of_the_budget():
    env = Bandit(Discrete(1), Discrete(4, start=-1))
    options = {"exploration_fraction": 0.25, "exploration_final_eps": 0.2, "gradient_steps": 0}
    agent = make(DQNAgent, env, 2000, **options)
    agent.advance(Limit(steps=125))
    assert agent.exploration_rate == pytest.approx(0.8) and agent.has_read_budget
    agent.fit()
    shares = np.bincount(agent.replay.columns.choices[500:2000]) / 1500
    np.testing.assert_allclose(shares, 0.05 + 0.8 * agent.action_probabilities()[0], atol=0.03)


@pytest.mark.parametrize(
    ("agent_class", "env", "options"),
    [
        (DQNAgent, "CartPole-v1", {"n_steps": 3, "buffer_size": 20, "double": True, **FALLING}),
        (DQNAgent, "CartPole-v1", {"normalize": True, "frame_stack": 3, "dueling": True}),
        (DQNAgent, "FrozenLake-v1", {"q_net_fn": with_noise, "tau": 0.5}),
        (
            SACAgent,
            "Pendulum-v1",
            {"normalize": True, "frame_stack": 2, "horizon": 7, "n_steps": 2},
        ),
        (SACAgent, "Pendulum-v1", {"q_net_fn": with_noise, "policy_net_fn": with_noise}),
        (TD3Agent, "Pendulum-v1", {"action_noise": "ornstein_uhlenbeck", "policy_delay": 2}),
    ],
)
@settings(max_examples=3)
@given(pauses=st.lists(st.tuples(st.integers(1, 49), st.booleans()), min_size=2, max_size=4))
def test_pauses_pickles_and_evaluations_change_nothing(agent_class, env, options, pauses):
    whole, split = (make(agent_class, env, 50, **options) for _ in range(2))
    whole.fit()
    sampling = {"deterministic": False} if agent_class is SACAgent else {}
    for steps, through_pickle in sorted(pauses):
        split.advance(Limit(steps=steps))
        assert split.history.steps == steps
        split.policy(split.env.observation_space.sample(), steps % 2, **sampling)
        split.export_policy(), split.to_torch(), torch.rand(1)
        if through_pickle:
            split = cloudpickle.loads(cloudpickle.dumps(split))
    split.fit()
    np.testing.assert_equal(state_of(split), state_of(whole))


def test_no_return_crosses_an_episode_dropped_on_resuming():
    agent = make(DQNAgent, Counter([1, 10, 100], True), 9, learning_starts=0, gradient_steps=0)
    agent.advance(Limit(steps=2))
    agent.env.replace(agent.env_factory(), seed=0)
    agent.advance(Limit(steps=5))
    sample = agent.replay.sample(np.array([0.0, 0.5]), n_steps=5, gamma=0.5)
    assert sample.rewards.tolist() == [6, 31] and sample.discounts.tolist() == [0.25, 0]
    assert sample.next_rows[0] == 2


@pytest.mark.parametrize(("agent_class", "env"), BOTH)
def test_without_a_schedule_a_run_can_go_on_under_a_larger_budget(agent_class, env):
    steady = {"exploration_fraction": 0} if agent_class is DQNAgent else {}
    short, long = (make(agent_class, env, steps, **steady) for steps in (18, 30))
    short.fit(), long.fit()
    assert not short.has_read_budget
    short.advance(Limit(steps=30))
    np.testing.assert_equal(state_of(short), state_of(long))


@pytest.mark.parametrize(("agent_class", "env"), BOTH)
def test_updates_keep_their_rhythm_and_log_every_thousand_steps(agent_class, env):
    agent = make(agent_class, env, 2100, learning_starts=1200, train_freq=400, gradient_steps=3)
    agent.fit()
    assert agent.n_updates == 6  # after steps 1600 and 2000
    losses = [name for name in agent.history.scalars if name.endswith("loss")]
    assert losses and all(list(agent.history.scalars[name][0]) == [2000] for name in losses)
    every_step = make(agent_class, env, 13, gradient_steps=-1)
    every_step.fit()
    assert every_step.n_updates == 8


@pytest.mark.parametrize("agent_class", [DQNAgent, SACAgent, TD3Agent])
@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize(("gradient_steps", "each"), [(-1, 3), (2, 2)])
def test_updates_can_follow_whole_episodes(agent_class, terminates, gradient_steps, each):
    env = Counter([1, 1, 1], terminates)
    if agent_class is not DQNAgent:
        env = gym.wrappers.TransformAction(env, lambda _: 0, Box(0, 1, (1,)))
    options = {"train_freq": "episode", "gradient_steps": gradient_steps, "learning_starts": 4}
    agent, counts = make(agent_class, env, 10, **options), []
    for steps in range(1, 11):
        agent.advance(Limit(steps=steps))
        counts.append(agent.n_updates)
    assert counts == [0] * 5 + [each] * 3 + [2 * each] * 2


def test_a_misspelt_frequency_is_told_both_kinds():
    with pytest.raises(SettingError, match="integer or 'episode', but found 'episodes'"):
        make(DQNAgent, "CartPole-v1", train_freq="episodes")


@pytest.mark.parametrize(("agent_class", "env"), BOTH)
def test_an_imported_policy_acts_alike_and_needs_no_replay(agent_class, env):
    trained, fresh = (make(agent_class, env, normalize=True, seed=s, **FALLING) for s in (0, 1))
    trained.fit()
    fresh.import_policy(trained.export_policy())
    for observation in np.random.default_rng(0).normal(size=(20, trained.features.size)):
        np.testing.assert_array_equal(fresh.policy(observation), trained.policy(observation))
    assert all(column.size == 0 for column in fresh.replay.columns)
    with pytest.raises(UserError, match="does not fit"):
        make(agent_class, env).import_policy(trained.export_policy())


def test_batches_are_normalised_by_the_latest_statistics():
    options = {"normalize": True, "gamma": 0, "gradient_steps": 0, "batch_size": 50}
    agent = make(DQNAgent, Counter([2, 6], False), 400, **options)
    agent.fit()
    batch = agent._batch()
    rows = torch.column_stack([batch.features, batch.next_features, batch.rewards]).unique(dim=0)
    np.testing.assert_allclose(rows, [[-1, 1, 1], [1, 3, 3]], atol=0.01)


@pytest.mark.parametrize(("agent_class", "env"), BOTH)
@pytest.mark.parametrize("learning_starts", [0, 6])
def test_a_nan_is_noticed(agent_class, env, learning_starts):
    agent = make(agent_class, env, learning_starts=learning_starts, train_freq=1)
    agent.advance(Limit(steps=learning_starts + 1))
    next(agent._actor().parameters()).data[0, 0] = np.nan
    with pytest.raises(Diverged):
        agent.fit()


def test_a_budget_that_ends_before_the_first_update_is_pointed_out():
    agent = make(DQNAgent, "CartPole-v1", 7)
    with pytest.warns(UserWarning, match="will learn nothing.*step 8") as caught:
        agent.fit()
    assert agent.cautions() == [str(caught[0].message)]
    with warnings.catch_warnings(action="error"):
        make(DQNAgent, "CartPole-v1", 8).fit()


@pytest.mark.parametrize(
    ("agent_class", "env", "options", "message"),
    [
        (DQNAgent, "Pendulum-v1", {}, "Discrete action space"),
        (DQNAgent, Chain(), {"q_net_kwargs": {"net_ark": [3]}}, "q_net_kwargs.net_ark: .*net_arch"),
        (SACAgent, Chain(), {}, "Box action space"),
        (SACAgent, Bandit(Discrete(1), Box(0, np.inf)), {}, "bounded Box"),
        (SACAgent, Bandit(Discrete(1), Box(0, 5, (1,), int)), {}, "of floats"),
        *[
            (SACAgent, "Pendulum-v1", {"ent_coef": bad}, "ent_coef: ")
            for bad in ("auto_0", "automatic", -1, True)
        ],
    ],
)
def test_mistakes_are_refused_before_training(agent_class, env, options, message):
    with pytest.raises(UserError, match=message):
        make(agent_class, env, **options)


def test_what_would_do_nothing_is_pointed_out():
    def said(agent_class, env, **options):
        return " ".join(agent_class(env, **options).cautions())

    late = {"budget": {"episodes": 10}, "learning_starts": 2000}
    assert "will learn nothing" in said(DQNAgent, "MountainCar-v0", **late)
    assert not said(DQNAgent, "CartPole-v1", **late)
    assert "without use_sde" in said(SACAgent, "Pendulum-v1", sde_sample_freq=4)
    bonus = {"uncertainty_estimator_kwargs": {"uncertainty_estimator_fn": "rnd"}}
    assert "without use_bonus" in said(DQNAgent, "CartPole-v1", **bonus)
    assert not said(DQNAgent, "CartPole-v1", use_bonus=False, **bonus)
    frames = Bandit(Box(0, 255, (2, 4, 4, 3), np.uint8), Discrete(2))
    assert "frame_stack" in said(DQNAgent, frames, buffer_size=9)
