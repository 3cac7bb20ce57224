"""PPO and A2C as a whole: what they learn, and how they pause, resume and fail."""

import subprocess
import sys
import warnings

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import A2CAgent, DQNAgent, Limit, PPOAgent, PQNAgent, SACAgent, TD3Agent
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP
from tests.agents.deep.probes import SMALL, Bandit, weights
from tests.agents.tabular.contract import ExtremeTrial


@pytest.fixture(
    scope="module",
    params=[(PPOAgent, True), (A2CAgent, True), (PPOAgent, False)],
    ids=["ppo", "a2c", "ppo in torch"],
)
def make(request):
    """Builds a small, quick agent of each class."""
    agent_class, fused = request.param
    quick = {"k_epochs": 2, "batch_size": 10} if agent_class is PPOAgent else {}

    def make(env, steps=48, **settings):
        defaults = {"seed": 0, "budget": {"steps": steps}, "n_steps": 8, **SMALL, **quick}
        return agent_class(env, fused=fused, **{**defaults, **settings})

    return make


def with_dropout(n_inputs, n_outputs, hidden_sizes):
    width = hidden_sizes[0]
    layers = torch.nn.Linear(n_inputs, width), torch.nn.Dropout(), torch.nn.LazyLinear(n_outputs)
    return torch.nn.Sequential(*layers)


def outcome(agent):
    history = agent.history
    return weights(agent), dict(agent.export_policy()), vars(history), agent.rng.bit_generator.state


@pytest.mark.parametrize(("terminal_states", "value"), [((), 1 / (1 - 0.8)), ((0,), 1)])
def test_the_value_looks_past_a_time_limit_and_not_past_termination(make, terminal_states, value):
    """One state paying 1. Taking the cut for an end would give a value below 1 + γ."""
    env = FiniteMDP([[1.0]], [[[1.0]]], terminal_states=terminal_states)
    agent = make(
        env, 1200, gamma=0.8, horizon=2, learning_rate=0.03, learning_rate_schedule="linear"
    )
    agent.fit()
    assert agent.value_net(torch.ones(1, 1)).item() == pytest.approx(value, rel=0.03)


def test_it_learns_which_action_each_observation_calls_for(make):
    env = Bandit(Discrete(2, start=5), Discrete(3, start=-1), lambda s, a: float(a == 2 * s - 11))
    agent = make(env, 600, learning_rate=0.02)
    np.testing.assert_allclose(agent.action_probabilities(deterministic=False), 1 / 3, atol=0.01)
    agent.fit()
    assert [agent.policy(5), agent.policy(6, h=3)] == [-1, 1]
    assert agent.action_probabilities().tolist() == [[1, 0, 0], [0, 0, 1]]
    assert agent.action_probabilities(deterministic=False)[[0, 1], [0, 2]].min() > 0.9


def test_it_learns_a_continuous_action(make):
    best = np.array([[0.5, -0.5]])
    env = Bandit(Discrete(1), Box(-1, 1, (1, 2)), lambda s, a: -np.square(a - best).sum())
    falling_rate = {"learning_rate": 0.005, "learning_rate_schedule": "linear"}
    agent = make(env, 2000, n_steps=20, log_std_init=-1, **falling_rate)
    agent.fit()
    np.testing.assert_allclose(agent.policy(0), best, atol=0.1)
    assert agent.distribution.log_std.max() < -1.2
    assert agent.action_probabilities() is None


def test_sampled_actions_follow_the_reported_probabilities(make):
    agent = make(Chain())
    agent.policy_net[-1].bias.data[1] = 1.0
    share = np.mean([agent.policy(2, deterministic=False) for _ in range(1000)])
    assert share == pytest.approx(agent.action_probabilities(deterministic=False)[2, 1], abs=0.056)
    assert share == pytest.approx(1 / (1 + np.exp(-1)), abs=0.056)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CartPole-v1", {"n_envs": 3, "learning_rate_schedule": "linear"}),
        ("Pendulum-v1", {"n_envs": 2, "normalize": True, "horizon": 7}),
        ("FrozenLake-v1", {"policy_net_fn": with_dropout}),
    ],
)
@settings(max_examples=4)
@given(pauses=st.lists(st.tuples(st.integers(1, 69), st.booleans()), min_size=2, max_size=4))
def test_pauses_pickles_and_evaluations_change_nothing(make, env, options, pauses):
    whole, split = make(env, 70, **options), make(env, 70, **options)
    whole.fit()
    for steps, through_pickle in sorted(pauses):
        split.advance(Limit(steps=steps))
        assert split.history.steps == steps
        split.policy(split.env.observation_space.sample())
        torch.rand(1)
        if through_pickle:
            split = cloudpickle.loads(cloudpickle.dumps(split))
    split.fit()
    np.testing.assert_equal(outcome(split), outcome(whole))


def test_a_budget_of_episodes_is_kept_exactly(make):
    whole, split = (make("CartPole-v1", budget={"episodes": 5}, n_envs=3) for _ in range(2))
    split.partial_fit(0.3)
    assert whole.fit()["n_episodes"] == split.fit()["n_episodes"] == 5
    np.testing.assert_equal(outcome(split), outcome(whole))


def test_only_a_schedule_reads_the_budget(make):
    short, long = make("CartPole-v1", 20), make("CartPole-v1", 48)
    short.fit()
    assert not short.has_read_budget
    short.advance(Limit(steps=48))
    long.fit()
    np.testing.assert_equal(outcome(short), outcome(long))

    falling = make("CartPole-v1", 32, learning_rate_schedule="linear")
    falling.advance(Limit(steps=24))
    assert falling.has_read_budget
    assert falling.scheduled(0.2, "linear") == pytest.approx(0.05)
    before = weights(falling)
    falling.fit()
    np.testing.assert_array_equal(weights(falling), before)


def test_a_falling_clip_range_reaches_zero():
    """With ε = 0 no ratio can earn anything, so the loss of standardised advantages is ≥ 0."""
    losses = {}
    for schedule in ("constant", "linear"):
        options = {"n_steps": 32, "learning_rate": 0.01, "eps_clip_schedule": schedule}
        agent = PPOAgent("CartPole-v1", seed=0, budget={"steps": 32}, **options, **SMALL)
        agent.fit()
        (losses[schedule],) = agent.history.scalars["policy_loss"][1]
    assert losses["constant"] < -1e-3 and losses["linear"] > -1e-6


def test_seeds_differ_and_torchs_generator_is_left_alone(make):
    state = torch.get_rng_state()
    first, second = (make(Chain(), seed=seed, value_net_fn=with_dropout) for seed in (1, 2))
    assert (weights(first) != weights(second)).mean() > 0.8
    first.fit()
    assert torch.equal(torch.get_rng_state(), state)


def test_each_update_logs_once(make):
    agent = make(Chain(), 50, n_envs=2)
    agent.fit()
    steps = {name: list(steps) for name, (steps, _) in agent.history.scalars.items()}
    assert steps == {name: [16, 32, 48] for name in ("policy_loss", "value_loss", "entropy")}
    assert agent.history.scalars["entropy"][1][0] == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize("deterministic", [True, False])
def test_an_exported_policy_carries_its_normalisation(make, tmp_path, deterministic):
    options = {"normalize": True, "learning_rate": 0.01}
    trained, fresh = make("Pendulum-v1", **options), make("Pendulum-v1", seed=1, **options)
    trained.fit()
    np.savez(tmp_path / "policy.npz", **trained.export_policy())
    with np.load(tmp_path / "policy.npz", allow_pickle=False) as arrays:
        fresh.import_policy(arrays)
    trained.rng, fresh.rng = np.random.default_rng(0), np.random.default_rng(0)
    for observation in np.random.default_rng(0).uniform(-1, 1, (5, 3)):
        actions = [a.policy(observation, deterministic=deterministic) for a in (trained, fresh)]
        np.testing.assert_array_equal(*actions)
    with pytest.raises(UserError, match=r"does not fit.*observation_mean"):
        make("Pendulum-v1").import_policy(trained.export_policy())


def test_probabilities_follow_an_imported_policy(make):
    source, target = make(Chain(), seed=1), make(Chain(), seed=2)
    target.action_probabilities()
    target.import_policy(source.export_policy())
    tables = [agent.action_probabilities(deterministic=False) for agent in (source, target)]
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (2, 2, 3), np.uint8),
        Box(-1, 1, ()),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(3),
        spaces.Dict(a=spaces.Tuple([Discrete(3), Box(-1, 1, (2,))]), b=Discrete(2)),
    ],
)
def test_any_observation_of_fixed_size_will_do(make, space):
    agent = make(Bandit(space, Box(-0.1, 0.1, (2,), np.float64)), 8, normalize=True)
    before = weights(agent)
    agent.fit()
    assert (weights(agent) != before).any()
    assert agent.policy(space.sample()) in agent.env.action_space


def test_divergence_is_noticed(make):
    with pytest.raises(Diverged, match="loss"):
        make(Bandit(Discrete(1), Discrete(2), lambda s, a: 1e30)).fit()
    for network, message in [("policy_net", "policy network"), ("value_net", "gradient")]:
        agent = make(Chain())
        getattr(agent, network)[0].weight.data[0, 0] = np.nan
        with pytest.raises(Diverged, match=message):
            agent.fit()
    saturated = make(Chain())  # tanh hides an infinite bias from the loss and the gradient.
    saturated.value_net[0].bias.data[0] = np.inf
    with pytest.raises(Diverged, match="weights"):
        saturated.fit()


def test_a_budget_that_ends_before_the_first_update_is_pointed_out(make):
    for budget in ({"steps": 15}, {"episodes": 4}):
        agent = make(Chain(), budget=budget, n_envs=2, horizon=3)
        with pytest.warns(UserWarning, match="will learn nothing.*16 steps"):
            agent.fit()
        assert not agent.has_read_budget and not agent.history.scalars
    with warnings.catch_warnings(action="error"):
        make(Chain(), 16, n_envs=2).fit()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Bandit(spaces.Sequence(Discrete(2)), Discrete(2)), {}, "fixed size"),
        (Bandit(Discrete(2), spaces.Tuple([Discrete(2)])), {}, "Discrete or Box action"),
        (Bandit(Discrete(2), Box(0, 5, (1,), int)), {}, "hold floats"),
        (Chain(), {"device": "abacus"}, "device: torch cannot use"),
        (Chain(), {"device": "cuda:99"}, "device: torch cannot use"),
        (Chain(), {"policy_net_kwargs": {"hidden_size": [3]}}, "Did you mean 'hidden_sizes'"),
        (Chain(), {"policy_net_fn": "torch.nn.Lineal"}, "policy_net_fn: .*Did you mean 'Linear'"),
        (Chain(), {"policy_net_fn": "torch.nn.Linear"}, "unexpected keyword argument 'hidden"),
        (Chain(), {"value_net_fn": lambda *a, **k: None}, "value_net_fn: .*not NoneType"),
        (Chain(), {"value_net_fn": "torch.nn.Identity"}, r"gave \[2, 5\]"),
        (Chain(), {"value_net_fn": lambda *a, **k: torch.nn.Linear(9, 1)}, r"from \[batch, 5\]"),
        (Chain(), {"ent_coef": 0.1, "entr_coef": 0.1}, "means the same as"),
    ],
)
def test_mistakes_are_refused_before_training(make, env, options, message):
    with pytest.raises(UserError, match=message):
        make(env, **options)


@pytest.mark.parametrize("ortho_init", [True, False])
def test_weights_start_orthogonal_unless_told_otherwise(make, ortho_init):
    agent = make("CartPole-v1", ortho_init=ortho_init)
    layers = agent.policy_net[0], agent.policy_net[2], agent.value_net[2]
    for layer, gain in zip(layers, (np.sqrt(2), 0.01, 1), strict=True):
        singular_values = torch.linalg.svdvals(layer.weight.detach())
        assert np.allclose(singular_values, gain, rtol=1e-4) == ortho_init
        assert layer.bias.any() != ortho_init


def test_stable_baselines3_spellings_are_understood():
    found = PPOAgent(Chain(), clip_range=0.1, n_epochs=3, ent_coef="1e-2").settings
    assert (found.eps_clip, found.k_epochs, found.entr_coef) == (0.1, 3, 0.01)


@pytest.mark.parametrize(
    "agent_class", [PPOAgent, A2CAgent, DQNAgent, PQNAgent, SACAgent, TD3Agent]
)
@pytest.mark.parametrize("end", [0, -1])
def test_both_ends_of_the_search_space_are_valid_settings(agent_class, end):
    parameters = agent_class.sample_parameters(ExtremeTrial(end))
    assert "learning_rate" in parameters
    assert parameters.items() <= dict(agent_class.Settings.parse(parameters)).items()


@pytest.mark.slow
def test_the_torch_path_imports_no_compiler():
    code = (
        "import sys; from rlverdict.agents import PPOAgent;"
        "PPOAgent('CartPole-v1', budget={'steps': 4}, n_steps=4, fused=False).fit();"
        "print('torch._dynamo' in sys.modules or 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_variant_need_not_return_scalars():
    class Quiet(PPOAgent):
        n_updates = 0

        def update(self, batch):
            self.n_updates += 1

    agent = Quiet("CartPole-v1", budget={"steps": 8}, n_steps=4, fused=False)
    agent.fit()
    assert agent.n_updates == 2
