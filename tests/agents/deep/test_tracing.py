"""Generated code against torch itself, operator by operator and in gradients."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from rlverdict.agents import RandomAgent
from rlverdict.fast.traced.trace import Trace
from rlverdict.jit.tensors import machine_code

GENERATOR = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=GENERATOR)


def with_generator():
    agent = RandomAgent(gym.make("CartPole-v1"), seed=0)
    agent.training_rng = np.random.default_rng(0)
    return agent


def traced(function, *examples, agent=None):
    agent = agent or with_generator()
    trace = Trace(agent, function, function, examples, allows_users_code=True)
    assert trace.failure is None, trace.failure.message
    return trace, lambda *given: torch.tensor(trace.run(agent, [x.numpy() for x in given]))


def with_gradients(functions):
    """Every value and every gradient, in one vector."""

    def whole(x, y, choices):
        x, y, parts = x.clone().requires_grad_(), y.clone().requires_grad_(), []
        for function in functions:
            value = function(x, y, choices).float()
            parts.append(value.detach().flatten())
            if value.requires_grad:
                weights = torch.arange(value.numel()).view(value.shape) / value.numel() + 0.5
                gradients = torch.autograd.grad((value * weights).sum(), (x, y), allow_unused=True)
                parts += [each.flatten() for each in gradients if each is not None]
        return torch.cat(parts)

    return whole


def written_in_place(x, y, _):
    z = x.clone()
    z[:, 1] = y[:, 0]
    z[2:].mul_(3).add_(y[0], alpha=0.5)
    return z + torch.tensor([1.0]).add_(x.mean())


GENERATED = {
    "arithmetic": [
        lambda x, y, c: (2 - x) * y / (y.square() + 1) - x.abs() + torch.sub(x, y, alpha=3),
        lambda x, y, c: x.abs().sqrt() + (x.abs() + 1).log() + (y.abs() + 1).rsqrt() + y.exp(),
        lambda x, y, c: x**3 + (y.abs() + 1).reciprocal() + x.lerp(y, 0.7) + x * c[:, None],
        lambda x, y, c: torch.minimum(x, y) + 2 * torch.maximum(x, y[0]) + x.clamp(-0.5, 0.3),
        lambda x, y, c: x.clamp(min=0.1) + y.clamp(max=0.2) + (x.double() * 3).float(),
        lambda x, y, c: torch.where((x > y) & ~(y <= 0) | (x == 1), x, 2.0).masked_fill(y > 1, -3),
        written_in_place,
    ],
    "activations": [
        lambda x, y, c: (
            x.relu()
            + y.tanh()
            + (x @ y[:1].expand(37, 37) / 6).tanh()
            + x[:, :3].tanh().sum()
            + x.sigmoid()
        ),
        lambda x, y, c: F.elu(x, 0.7) + F.selu(y) + F.silu(y) + F.leaky_relu(x, 0.1),
        lambda x, y, c: x.softmax(1) + y.log_softmax(0),
        lambda x, y, c: F.layer_norm(x, (37,), y[0], y[1]) + F.layer_norm(y, (9, 37)),
    ],
    "reductions": [
        lambda x, y, c: x.sum() + y.mean() + x.mean(0) + y.sum(1, keepdim=True) + x.std(),
        lambda x, y, c: x.var(0, correction=0) + x.amax(0) + y.amin(1, True),
        lambda x, y, c: torch.stack([x.argmax(1), y.argmin(1), (x > 0).sum(1)]),
        lambda x, y, c: x.gather(1, c[:, None]) + y.gather(1, x.argmax(1, keepdim=True)),
        lambda x, y, c: torch.cat([x, y[:, :2]], 1).sum() + torch.stack([x, y.t().t()], 1),
        lambda x, y, c: F.mse_loss(x, y) + F.huber_loss(x, y, "none", 0.3) + F.smooth_l1_loss(x, y),
    ],
}
IN_TORCH = [
    lambda x, y, c: x.sort(1).values.cumsum(1) + x[torch.arange(9), c][:, None] + F.gelu(y),
    lambda x, y, c: x.max(1).values + x.logsumexp(1) + F.cross_entropy(y, c) + x.max(),
    lambda x, y, c: F.conv1d(x[None], y[:2, :27].reshape(2, 9, 3)),
    lambda x, y, c: F.one_hot(c, 37) * x + x.gather(1, torch.stack([c, c // 2], 1)).sum(),
    lambda x, y, c: x * torch.linspace(y.min().item(), y.max().item(), 37),
    lambda x, y, c: torch.distributions.Categorical(logits=x).log_prob(c),
    lambda x, y, c: torch.distributions.Normal(x, y.exp()).entropy() + x.norm() + x.sign(),
]


@pytest.mark.parametrize("kind", [*GENERATED, "left to torch"])
def test_values_and_gradients_are_those_of_torch(kind):
    function = with_gradients(GENERATED.get(kind, IN_TORCH))
    first, *others = [(normal(9, 37), normal(9, 37), torch.randperm(37)[:9]) for _ in range(3)]
    trace, run = traced(function, *first)
    for batch in others:
        torch.testing.assert_close(run(*batch), function(*batch), rtol=2e-5, atol=2e-5)
    assert bool(trace.program.torch_operators) == (kind not in GENERATED)


def test_extreme_numbers_come_out_as_in_torch():
    def function(x):
        wide = (x[:, None] @ torch.ones(1, 32)).tanh()[:, 0]
        rest = [x.relu(), x.clamp(-1, 1), x.sigmoid(), x.minimum(x * 0), x.amax(0).expand_as(x)]
        return torch.stack([x.exp(), wide, *rest, x.argmax(0).expand_as(x)])

    x = torch.tensor([0, 1e-30, -86.9, 88.7, 88.8, -200, 1e9, torch.inf, -torch.inf, torch.nan])
    _, run = traced(function, torch.zeros_like(x))
    torch.testing.assert_close(run(x), function(x), rtol=1e-6, atol=1e-36, equal_nan=True)


def test_an_index_out_of_range_gives_a_nan_and_not_a_number():
    _, run = traced(lambda x, c: x.gather(1, c), normal(3, 2), torch.zeros(3, 1).long())
    picked = run(normal(3, 2), torch.tensor([[-1], [1], [2]]))
    assert picked.isnan().flatten().tolist() == [True, False, True]


def test_one_hot_refuses_a_class_out_of_range():
    _, run = traced(lambda c: F.one_hot(c, 2).float(), torch.zeros(3).long())
    assert run(torch.tensor([1, 0, 1])).tolist() == [[0, 1], [1, 0], [0, 1]]
    with pytest.raises(RuntimeError, match="out of bounds"):
        run(torch.tensor([1, 2, 0]))


def test_many_saturated_actions_keep_their_log_density():
    def function(x):
        return (1 - (x + 8).tanh().square() + 1e-6).log().sum(1)

    _, run = traced(function, torch.zeros(4, 38))
    x = normal(4, 38).abs() + 2  # where tanh is 1 in single precision
    torch.testing.assert_close(run(x), torch.full((4,), 38 * np.log(1e-6)))


def test_a_function_may_alter_its_inputs():
    def function(x, y):
        [slope] = torch.autograd.grad(x.requires_grad_().square().sum(), x, create_graph=True)
        return slope + y.unsqueeze_(1)

    _, run = traced(function, torch.zeros(3, 2), torch.zeros(3))
    x, y = normal(3, 2), normal(3)
    torch.testing.assert_close(run(x, y), 2 * x + y[:, None])


def seeds_torch(x, rng):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return x + torch.randn(4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, rng: x[:, list(rng.choice(4, 2))], "indexes by a list"),
        (lambda x, rng: x[[x[0].argmax(), 1]], "indexes by a list"),
        (lambda x, rng: x.new([x.sum().item()]), "from a list"),
        (lambda x, rng: torch.tensor(data=[x.sum()]), "from a list"),
        (lambda x, rng: x.tensor_split(x[:1].argmax(1))[0], "depends on values"),
        (lambda x, rng: x / (2 * rng.normal(size=4)).std(), r"std() on NumPy's"),
        (lambda x, rng: x * rng.normal(size=2).repeat(2), r"repeat() on NumPy's"),
        (lambda x, rng: x + torch.randn(4, generator=torch.Generator()), "generator of its own"),
        (seeds_torch, "seeds torch"),
    ],
)
def test_what_a_trace_would_freeze_or_misread_is_refused(function, cause):
    def whole(x):
        return function(x, agent.training_rng)

    agent = with_generator()
    assert cause in Trace(agent, whole, whole, [normal(4, 4)], True).failure.message


def test_draws_that_were_made_tensors_have_the_methods_of_torch():
    def function(x):
        draws = torch.tensor(agent.training_rng.normal(size=5), requires_grad=True)
        [same] = torch.autograd.grad(draws.square().sum() / 2, draws)
        return x * same.std() + 0 * torch.as_tensor(agent.training_rng.normal(size=5)).std()

    agent = with_generator()
    _, run = traced(function, torch.zeros(()), agent=agent)
    assert run(torch.ones(())) == pytest.approx(np.random.default_rng(0).normal(size=5).std(ddof=1))


SIZES = st.sampled_from([1, 2, 3, 7, 8, 13, 16, 21, 64, 70, 130])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SIZES, SIZES, SIZES)
def test_products_of_any_shape_and_layout(m, k, n):
    def function(a, b, bias):
        lefts, rights = ([x, x.t().contiguous().t()] for x in (a, b))
        products = [left @ right for left in lefts for right in rights]
        return torch.stack([*products, torch.addmm(bias, a, rights[1]).relu()])

    _, run = traced(function, torch.zeros(m, k), torch.zeros(k, n), torch.zeros(n))
    given = normal(m, k), normal(k, n), normal(n)
    exact = function(*(x.double() for x in given)).float()
    torch.testing.assert_close(run(*given), exact, rtol=1e-5, atol=5e-5)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(128, 150), st.sampled_from([0, 2, 9]))
def test_skipping_the_zeros_of_a_relu_changes_no_bit(m, k, n, shift):
    """`clamp` gives the same zeros, which are not skipped."""

    def products(a, b, c):
        hiddens = a.relu(), a.clamp(min=0)
        return torch.stack([torch.cat([hidden @ b, hidden.t() @ c]) for hidden in hiddens])

    a, b, c = normal(m, k) - shift, normal(k, n), normal(m, n)
    _, run = traced(products, a, b, c)
    a[0, 0] = torch.nan if m % 2 else 1
    skipping, whole = run(a, b, c)
    np.testing.assert_array_equal(skipping, whole)
    np.testing.assert_allclose(skipping[:m], a.double().relu() @ b.double(), atol=1e-4)


def test_tracing_changes_no_statistics_and_each_run_does():
    ours, theirs = nn.BatchNorm1d(4), nn.BatchNorm1d(4)
    _, run = traced(ours, normal(8, 4))
    assert ours.num_batches_tracked == 0 and not ours.running_mean.any()
    for batch in (normal(8, 4), normal(8, 4)):
        torch.testing.assert_close(run(batch), theirs(batch).detach())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_code_is_kept_on_disk_and_a_damaged_file_is_compiled_again(monkeypatch, tmp_path):
    compiled, real = [], machine_code._compiled
    monkeypatch.setattr(machine_code, "_folder", lambda: tmp_path)
    monkeypatch.setattr(machine_code, "_compiled", lambda f: compiled.append(f) or real(f))

    def result(factor):
        machine_code.machine_code.cache_clear()  # as in a new process
        return traced(lambda x: x * factor, torch.zeros(3))[1](torch.ones(3)).tolist()

    assert (result(2.0), result(5.0), len(compiled)) == ([2, 2, 2], [5, 5, 5], 1)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-40])
    assert (result(3.0), len(compiled)) == ([3, 3, 3], 2)
