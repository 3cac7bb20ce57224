"""The compiled MLP and optimiser against torch."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from rlverdict.fast.fused.descent import all_finite, descend, new_descent
from rlverdict.fast.fused.mlp import activate, backward, forward
from rlverdict.fast.fused.parameters import FlatParameters, is_small_mlp


def network(sizes, activation=nn.Tanh):
    torch.manual_seed(0)
    layers = []
    for n_in, n_out in itertools.pairwise(sizes):
        layers += [nn.Linear(n_in, n_out), activation()]
    return nn.Sequential(*layers[:-1])


def outputs_of(net, inputs):
    outputs = np.empty((len(inputs), net.layers[-1, 1]), np.float32)
    forward(net, inputs, outputs)
    return outputs


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 90), min_size=2, max_size=5),
    st.integers(1, 140),
    st.sampled_from([nn.Tanh, nn.ReLU]),
)
@example([4, 64, 64, 2], 256, nn.Tanh)
@example([70, 85, 133, 21, 5], 131, nn.ReLU)
def test_outputs_and_gradients_equal_torchs_in_double_precision(sizes, rows, activation):
    module, rng = network(sizes, activation), np.random.default_rng(0)
    reference, flat = copy.deepcopy(module).double(), FlatParameters([module])
    inputs, slopes = (rng.standard_normal((rows, n), np.float32) for n in (sizes[0], sizes[-1]))
    expected = reference(torch.tensor(inputs).double())
    expected.backward(torch.tensor(slopes).double())

    net = flat.mlp(module, rows)
    for _ in range(2):  # The second pass must not add to the first.
        outputs = outputs_of(net, inputs)
        backward(net, inputs, slopes)
    np.testing.assert_allclose(outputs, expected.detach(), atol=1e-5)
    for ours, theirs in zip(module.parameters(), reference.parameters(), strict=True):
        tolerance = 1e-5 * max(1, theirs.grad.abs().max())
        np.testing.assert_allclose(flat.part(flat.gradient, ours), theirs.grad, atol=tolerance)
    np.testing.assert_array_equal(outputs_of(flat.mlp(module, 3), inputs), outputs)


def test_tanh_is_accurate_and_bounded():
    points = np.float32([*np.linspace(-12, 12, 100_001), np.inf, -np.inf, 1e30])
    found = points.copy()
    activate(found, False)
    np.testing.assert_allclose(found, np.tanh(points.astype(float)), atol=5e-7, rtol=0)
    assert np.abs(found).max() <= 1


@pytest.mark.parametrize("is_relu", [False, True])
@pytest.mark.parametrize("place", [0, 66])
def test_nan_survives_both_the_vector_loop_and_its_remainder(is_relu, place):
    values = np.ones(67, np.float32)
    assert all_finite(values)
    values[place] = np.nan
    activate(values, is_relu)
    assert np.flatnonzero(np.isnan(values)).tolist() == [place]
    assert not all_finite(values)
    weights = np.ones(67, np.float32)
    assert np.isnan(descend(new_descent(67, "adam", 0.5, 1e-5), weights, values, 0.1))
    assert (weights == 1).all()


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize(
    ("rule", "reference"), [("adam", torch.optim.Adam), ("rmsprop", torch.optim.RMSprop)]
)
def test_steps_equal_torchs(rule, reference, limit):
    rng, values, theirs = np.random.default_rng(0), np.zeros(37, np.float32), torch.zeros(37)
    descent, optimizer = new_descent(37, rule, limit, 1e-5), reference([theirs], 0.01, eps=1e-5)
    for scale in 10.0 ** rng.integers(-6, 2, 30):
        gradient = (scale * rng.standard_normal(37)).astype(np.float32)
        theirs.grad = torch.tensor(gradient)
        norm = nn.utils.clip_grad_norm_([theirs], limit or np.inf)
        optimizer.step()
        assert descend(descent, values, gradient, 0.01) == pytest.approx(norm.item(), rel=1e-5)
    np.testing.assert_allclose(values, theirs, atol=1e-6)


def test_the_moments_of_a_dead_unit_reach_zero_without_becoming_denormal():
    descent, values = new_descent(1, "adam", None, 1e-5), np.zeros(1, np.float32)
    descend(descent, values, np.float32([1e-15]), 0.1)
    for _ in range(20_000):
        descend(descent, values, np.float32([0]), 0.1)
    assert descent.mean[0] == descent.mean_square[0] == 0


def test_modules_stay_views_of_the_flat_values_through_a_pickle():
    module, inputs = network([3, 5, 2]), np.ones((1, 3), np.float32)
    module, flat = pickle.loads(pickle.dumps((module, FlatParameters([module]))))
    flat.values *= 2
    module[0].weight.data[1, 2] = 7
    expected = module(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(outputs_of(flat.mlp(module, 1), inputs), expected, atol=1e-6)
    assert flat.holds([module])
    module[0].bias.data = torch.zeros(5)
    assert not flat.holds([module])


def test_only_plain_small_networks_qualify():
    frozen, hooked, mixed, unbiased, plain = (network([3, 4, 4, 2]) for _ in range(5))
    frozen[0].requires_grad_(False)
    hooked[2].register_forward_hook(lambda *_: None)
    mixed[1] = nn.ReLU()
    unbiased[0] = nn.Linear(3, 4, bias=False)
    others = [network([3, 4, 2], nn.ELU), network([3, 2]).double(), network([600, 600, 1])]
    assert is_small_mlp(plain)
    assert not any(map(is_small_mlp, [frozen, hooked, mixed, unbiased, *others]))
