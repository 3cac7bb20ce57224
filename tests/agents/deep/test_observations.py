"""What all deep agents share: encoded observations, stacked frames, devices and torch export."""

import itertools
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from torch import nn

from rlverdict.agents import A2CAgent, DQNAgent, PPOAgent, PQNAgent, SACAgent, TD3Agent
from rlverdict.agents.deep import networks
from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.common.errors import UserError
from tests.agents.deep.probes import Bandit
from tests.agents.deep.small_agents import make

CPU = torch.device("cpu")
ACTIONS = {
    PPOAgent: Box(-0.002, 0.003, (2, 1)),
    A2CAgent: Discrete(5, start=-2),
    DQNAgent: Discrete(5, start=-2),
    PQNAgent: spaces.MultiDiscrete([2, 3], start=[4, -1]),
    SACAgent: Box(1, 4, (2, 1), np.float64),
    TD3Agent: Box(1, 4, (2, 1)),
}


def image(*shape):
    return Box(0, 255, shape, np.uint8)


MIXED = spaces.Dict(
    a=spaces.Tuple([Discrete(3, start=1), Box(5, 9, (2,)), image(3, 5)]),
    b=image(5, 3, 2),
    c=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    d=spaces.MultiBinary(2),
)


def test_pixels_stay_bytes_until_a_network_needs_them():
    space = spaces.Dict(x=Box(-9, 9, (1,)), view=image(3, 3, 2), k=Discrete(2), sort_keys=False)
    view = np.arange(18, dtype=np.uint8).reshape(3, 3, 2)
    features = ObservationFeatures(space, normalize=True)
    rows = features([{"x": [x], "view": view, "k": 1} for x in (2, 6)], learn=True)
    assert rows.dtype == np.uint8 and rows.shape == (2, 18 + 3 * 4)
    channels_first = np.r_[0:18:2, 1:18:2] / 255
    expected = [[*channels_first, x, 0, 1] for x in (-1, 1)]
    np.testing.assert_allclose(features.tensor(rows, CPU), expected, atol=1e-3)
    assert features.tensor(features([]), CPU).shape == (0, 21)


def test_an_atari_screen_gets_the_network_of_mnih_et_al():
    agent = DQNAgent(Bandit(image(84, 84), Discrete(6)), frame_stack=4)
    shapes = [list(p.shape) for p in agent.q_net.parameters() if p.ndim > 1]
    assert shapes == [[32, 4, 8, 8], [64, 32, 4, 4], [64, 64, 3, 3], [512, 3136], [6, 512]]


@pytest.mark.parametrize("channels", [4, 10])
@pytest.mark.parametrize("agent_class", [PPOAgent, A2CAgent, DQNAgent, PQNAgent])
def test_a_grid_of_bits_gets_minatars_network(agent_class, channels):
    """16 unpadded 3×3 filters, ReLU, 128 units, ReLU, outputs. PQN adds LayerNorm to both."""
    space = Box(0, 1, (10, 10, channels), bool, seed=0)
    agent = agent_class(Bandit(space, Discrete(6)), encoder="minatar", seed=0)
    filters, bias, dense, dense_bias, last, last_bias = (
        weights
        for layer in agent._decider().modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
        for weights in (layer.weight, layer.bias)
    )
    assert [filters.shape, dense.shape, last.shape] == [(16, channels, 3, 3), (128, 1024), (6, 128)]

    def activated(x):
        if agent_class is PQNAgent:
            x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        return x.relu()

    grids = np.array([space.sample() for _ in range(3)])
    hidden = activated(torch.conv2d(torch.tensor(grids).permute(0, 3, 1, 2).float(), filters, bias))
    expected = activated(hidden.flatten(1) @ dense.T + dense_bias) @ last.T + last_bias
    rows = agent.features(list(grids))
    assert rows.nbytes == grids.size
    torch.testing.assert_close(agent._decider()(agent.features.tensor(rows, CPU)), expected)
    torch.testing.assert_close(agent.to_torch()[:2](torch.tensor(grids)), expected)


def test_minatars_network_is_only_for_grids_of_bits_and_only_when_asked_for():
    agent = DQNAgent(Bandit(Box(0, 1, (10, 10, 4), bool), Discrete(6)))
    assert agent.q_net[0].in_features == 400
    for space in (Box(0, 1, (10, 10, 4)), image(10, 10, 4), Box(0, 1, (9, 9), bool), Discrete(2)):
        with pytest.raises(UserError, match=r"encoder: minatar needs observations of bits.*auto"):
            DQNAgent(Bandit(space, Discrete(6)), encoder="minatar")


def test_a_cnn_learns_from_pixels():
    class Halves(Bandit):
        def reset(self, **kwargs):
            super().reset(**kwargs)
            self.observation[:, 2 * self.np_random.integers(2) :][:, :2] = 0
            return self.observation, {}

    env = Halves(image(4, 4, 1), Discrete(2), lambda s, a: float(s[:, 2 * a].any()))
    agent = make(DQNAgent, env, 160, learning_rate=0.003, train_freq=2, exploration_final_eps=1)
    agent.fit()
    assert agent.replay.columns.frames.dtype == np.uint8
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        assert env.reward(observation, agent.policy(observation)) == 1


class Recall(gym.Env):
    """Shows a cue, then a blank, and pays for the action that repeats the cue."""

    observation_space, action_space = Discrete(3), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.is_over = int(self.np_random.integers(2)), False
        return self.cue, {}

    def step(self, action):
        was_over, self.is_over = self.is_over, True
        return 2, float(was_over and action == self.cue), was_over, False, {}


@pytest.mark.parametrize(("frame_stack", "n_right"), [(2, 2), (1, 1)])
@pytest.mark.parametrize("agent_class", [A2CAgent, DQNAgent])
def test_only_stacked_frames_give_a_memory(agent_class, frame_stack, n_right):
    agent = make(agent_class, Recall(), 600, frame_stack=frame_stack, learning_rate=0.02)
    agent.fit()
    answers = [[agent.policy(cue, 0), agent.policy(2, 1)][1] == cue for cue in (0, 1)]
    assert sum(answers) == n_right
    assert (agent.action_probabilities() is None) == (frame_stack > 1)


def batched(observations):
    first = observations[0]
    if isinstance(first, dict):
        return {key: batched([one[key] for one in observations]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(batched, zip(*observations, strict=True)))
    return torch.tensor(np.array(observations))


@pytest.mark.parametrize(
    ("space", "depth"), [(MIXED, 2), (image(2, 4, 4), 1), (Box(3, 4, ()), 3), (Discrete(9), 1)]
)
@pytest.mark.parametrize("agent_class", ACTIONS)
def test_the_torch_module_acts_as_the_policy_does(agent_class, space, depth):
    env = Bandit(space, ACTIONS[agent_class], lambda s, a: float(np.sum(a)))
    agent = make(agent_class, env, 8, normalize=True, frame_stack=depth)
    before = agent.export_policy()
    agent.fit()
    assert any((array != before[name]).any() for name, array in agent.export_policy().items())
    module = agent.to_torch()
    space.seed(0)
    for length in (4, 1, 2):
        episode = [space.sample() for _ in range(length)]
        for h, observation in enumerate(episode):
            stack = ([episode[0]] * depth + episode[: h + 1])[-depth:]
            inputs = batched([batched(stack)] if depth > 1 else stack)
            seen = agent.features.tensor(agent.features([stack if depth > 1 else stack[0]]), CPU)
            torch.testing.assert_close(module[0](inputs), seen, rtol=1e-4, atol=1e-4)
            action = module(inputs)[0].numpy()
            assert action in env.action_space
            np.testing.assert_allclose(action, agent.policy(observation, h), atol=1e-5)


def test_the_torch_module_is_a_frozen_copy_that_can_be_exported():
    agent = make(SACAgent, "Pendulum-v1", normalize=True, learning_rate=0.01)
    agent.partial_fit(0.5)
    module, observations = agent.to_torch(), torch.linspace(-1, 1, 15).reshape(5, 3)
    actions = module(observations)
    agent.fit()
    assert torch.equal(module(observations), actions)
    assert not torch.equal(agent.to_torch()(observations), actions)
    exported = torch.export.export(module, (observations,)).module()
    torch.testing.assert_close(exported(observations), actions)
    with pytest.raises(UserError, match="tensors, not Text"):
        make(DQNAgent, Bandit(spaces.Text(3), Discrete(2))).to_torch()


@pytest.mark.slow
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("agent_class", "actions", "mask"),
    [
        (TD3Agent, Box(1, 4, (2, 1)), None),
        (A2CAgent, Discrete(3), [0, 1, 0]),
        (PPOAgent, spaces.MultiBinary(2), [1, 0, 0, 1]),
        (PPOAgent, spaces.MultiDiscrete([2, 3]), [0, 1, 0, 0, 1]),
        (PQNAgent, spaces.MultiDiscrete([2, 3]), [0, 1, 0, 0, 1]),
    ],
)
def test_export_follows_every_kind_of_part(agent_class, actions, mask, strict):
    """`strict` is the default up to torch 2.6."""
    module = make(agent_class, Bandit(MIXED, actions), normalize=True).to_torch()
    MIXED.seed(0)
    masks = [torch.tensor([mask] * 3)] if mask else []
    example, other = ((batched([MIXED.sample() for _ in range(3)]), *masks) for _ in range(2))
    exported = torch.export.export(module, example, strict=strict).module()
    torch.testing.assert_close(exported(*other), module(*other))


@pytest.mark.parametrize("agent_class", ACTIONS)
def test_a_users_module_is_trained_on_channels_first_images(agent_class):
    def convolution(n_inputs, n_outputs, hidden_sizes):
        layers = nn.Unflatten(1, (6, 4, 4)), nn.Conv2d(6, n_outputs, 4), nn.Flatten()
        return nn.Sequential(*layers)

    key = "q_net_fn" if agent_class in (DQNAgent, PQNAgent) else "policy_net_fn"
    env = Bandit(image(4, 4, 3), ACTIONS[agent_class], lambda s, a: float(np.sum(a)))
    agent = make(agent_class, env, 8, frame_stack=2, **{key: convolution})
    layer = next(m for m in agent._actor().modules() if isinstance(m, nn.Conv2d))
    before = layer.weight.clone()
    agent.fit()
    assert layer.kernel_size == (4, 4) and not torch.equal(layer.weight, before)


def test_auto_takes_a_gpu_only_for_heavy_networks():
    heavy = {nn.Linear(64, 64): False, nn.Linear(1000, 1000): True, nn.Conv2d(1, 1, 3): True}
    for network, has_gpu in itertools.product(heavy, [True, False]):
        with (
            mock.patch.object(torch.cuda, "is_available", return_value=has_gpu),
            mock.patch.object(torch, "zeros", lambda _, device: mock.Mock(device=device)),
        ):
            found = networks.usable_device("auto", network)
        assert found == ("cuda" if has_gpu and heavy[network] else "cpu")
    with mock.patch.object(torch.cuda, "is_available", return_value=True):
        assert SACAgent("Pendulum-v1", device="auto").device == CPU
