"""DQN's kernels against its torch reference, and its compiled loop against single steps."""

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import DQNAgent, Limit
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.history import Diverged
from tests.agents.deep.probes import Bandit
from tests.agents.deep.small_agents import make, state_of

VARIANTS = st.fixed_dictionaries(
    {
        "double": st.booleans(),
        "dueling": st.booleans(),
        "normalize": st.booleans(),
        "n_steps": st.integers(1, 4),
        "frame_stack": st.integers(1, 3),
        "buffer_size": st.sampled_from([7, 1000]),
        "batch_size": st.sampled_from([1, 5, 32]),
        "horizon": st.sampled_from([3, None]),
        "max_grad_norm": st.sampled_from([0.1, None]),
        "q_net_kwargs": st.fixed_dictionaries(
            {
                "hidden_sizes": st.sampled_from([[], [5], [64, 64], [17, 9, 20]]),
                "activation": st.sampled_from(["relu", "tanh"]),
            }
        ),
    }
)
ENVS = st.sampled_from(["CartPole-v1", "Acrobot-v1", "FrozenLake-v1"])


class InTorch(DQNAgent):
    def loss(self, batch):
        loss = super().loss(batch)
        self.gradients = torch.autograd.grad(loss, self.q_net.parameters(), retain_graph=True)
        return loss


class StepByStep(DQNAgent):
    def end_episode(self):
        """Overriding this is enough to keep the loop in Python."""


@settings(max_examples=20)
@given(ENVS, VARIANTS)
def test_the_gradient_is_torchs(env, variant):
    agents = [make(c, env, 40, learning_starts=39, **variant) for c in (DQNAgent, InTorch)]
    for agent in agents:
        for weights in agent.q_net.parameters():  # So that it differs from its target.
            weights.data *= -1.5
        agent.fit()
    fused, plain = agents
    assert [agent.implementation["update"] for agent in agents] == ["fused", "torch"]
    assert fused._sums["q_loss"] == pytest.approx(plain._sums["q_loss"], rel=1e-4, abs=1e-7)
    flat = fused._backend.kernels.online
    for weights, gradient in zip(fused.q_net.parameters(), plain.gradients, strict=True):
        np.testing.assert_allclose(flat.part(flat.gradient, weights), gradient, 1e-4, 1e-5)


@settings(max_examples=12)
@given(ENVS, VARIANTS)
def test_a_run_of_twenty_updates_ends_where_torchs_does(env, variant):
    options = {"learning_rate": 1e-3, "learning_rate_schedule": "linear", "tau": 0.5, **variant}
    fused, plain = (
        make(DQNAgent, env, 44, gradient_steps=2, fused=on, **options) for on in (True, False)
    )
    first = fused.export_policy()
    fused.fit(), plain.fit()
    assert plain.implementation == {"update": "torch", "environment": "python"}
    np.testing.assert_array_equal(fused.replay.columns.choices, plain.replay.columns.choices)
    for name in ("q_net", "target_net"):
        found, expected = (getattr(agent, name).state_dict() for agent in (fused, plain))
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)
    assert fused.n_updates == 20
    assert (
        max(abs(array - first[name]).max() for name, array in fused.export_policy().items()) > 1e-3
    )


@pytest.mark.parametrize(
    ("env", "budget"),
    [("CartPole-v1", {"steps": 2100}), ("rlverdict/BallBenchmark-v0", {"episodes": 40})],
)
@settings(max_examples=3)
@given(pauses=st.lists(st.integers(1, 1199), max_size=3), records=st.booleans())
def test_the_compiled_loop_equals_single_steps_however_it_pauses(env, budget, pauses, records):
    options = {"budget": budget, "buffer_size": 1100, "n_steps": 3, "exploration_fraction": 0.6}
    options.update(learning_rate=0.01, learning_rate_schedule="linear", gradient_steps=2)
    single, whole = make(StepByStep, env, **options), make(DQNAgent, env, **options)
    assert single.implementation == {"update": "fused", "environment": "python"}
    assert whole.implementation == {"update": "fused", "environment": "compiled"}
    single.history.step_records, whole.history.step_records = [], [] if records else None
    for steps in sorted([*pauses, 1000]):
        whole.advance(Limit(steps=steps))
        whole = cloudpickle.loads(cloudpickle.dumps(whole))
    single.fit(), whole.fit()
    np.testing.assert_equal(state_of(whole), state_of(single))
    assert whole.history.step_records == (single.history.step_records if records else None)


@pytest.mark.parametrize(
    ("env", "options", "update"),
    [
        (gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5), {}, "fused"),
        ("CartPole-v1", {"compiled_env": False}, "fused"),
        ("CartPole-v1", {"normalize": True}, "fused"),
        ("CartPole-v1", {"frame_stack": 2}, "fused"),
        ("MountainCar-v0", {"use_bonus": True}, "fused"),
        ("CartPole-v1", {"q_net_kwargs": {"activation": "elu"}}, "compiled"),
        (Bandit(Box(0, 255, (2, 2), np.uint8), Discrete(2)), {}, "torch"),
    ],
)
def test_kernels_are_used_only_where_they_apply(env, options, update):
    implementation = make(DQNAgent, env, **options).implementation
    assert implementation == {"update": update, "environment": "python"}


def test_an_optimiser_of_the_users_is_the_one_that_steps():
    agent = make(DQNAgent, "CartPole-v1", 12)
    agent.optimizer = Optimizer(agent.q_net.parameters(), "rmsprop", None)
    assert agent.fit()["implementation"]["update"] == "compiled"
    assert agent.optimizer.n_steps == agent.n_updates == 2


def test_weights_given_new_memory_are_the_ones_that_act_and_learn():
    agent = make(DQNAgent, "CartPole-v1")
    agent.partial_fit(0.5)
    for action in (0, 1):
        agent.q_net[-1].bias.data = 100 * torch.eye(2)[action]
        assert agent.policy(np.zeros(4)) == action
    agent.fit()
    assert 99 < agent.q_net[-1].bias[1] < 100


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("agent_class", [DQNAgent, StepByStep])
@pytest.mark.parametrize("network", ["q_net", "target_net"])
def test_a_nan_is_noticed_even_while_acting_at_random(agent_class, network, fused):
    agent = make(agent_class, "CartPole-v1", 9, exploration_final_eps=1, fused=fused)
    getattr(agent, network)[0].weight.data[0, 0] = np.nan
    with pytest.raises(Diverged):
        agent.fit()
