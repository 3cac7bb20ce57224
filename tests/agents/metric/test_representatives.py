import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import RSKernelUCBVIAgent, RSUCBVIAgent
from rlverdict.agents.metric.cover import distance
from rlverdict.agents.metric.smoothing import KERNELS, kernel_named, kernel_weight
from rlverdict.common.errors import UserError
from rlverdict.envs import GridWorld, get_benchmark_env
from tests.agents.tabular.tasks import (
    AsPoints,
    bonus,
    discounted_steps,
    fit_and_record,
    random_mdp,
)

H = 5
FORMULAS = {
    "uniform": lambda z: 1,
    "triangular": lambda z: 1 - abs(z),
    "epanechnikov": lambda z: 1 - z**2,
    "quartic": lambda z: (1 - z**2) ** 2,
    "triweight": lambda z: (1 - z**2) ** 3,
    "tricube": lambda z: (1 - abs(z) ** 3) ** 3,
    "cosine": lambda z: math.cos(math.pi * z / 2),
    "gaussian": lambda z: math.exp(-(z**2) / 2),
    "exp-1": lambda z: math.exp(-abs(z) / 2),
    "exp-2": lambda z: math.exp(-(z**2) / 2),
    "exp-5": lambda z: math.exp(-(abs(z) ** 5) / 2),
}
norms = st.sampled_from([1.0, 2.0, 3.5, np.inf])


def weight(name, z):
    return FORMULAS[name](z) if abs(z) <= 1 or name.startswith(("exp", "gauss")) else 0


@pytest.mark.parametrize("name", sorted({*KERNELS, *FORMULAS}))
def test_kernels(name):
    kernel = kernel_named(name)
    assert kernel_weight(kernel, 0.0) == 1
    for z in (0.3, 0.9, 1.0, 1.01, 3.0):
        assert kernel_weight(kernel, z) == kernel_weight(kernel, -z)
        assert kernel_weight(kernel, z) == pytest.approx(weight(name, z))


@given(st.integers(0, 999), norms)
def test_distance_is_the_scaled_norm(seed, p):
    x, y, scaling = np.random.default_rng(seed).uniform(0.1, 2, (3, 4))
    assert distance(x, y, scaling, p) == pytest.approx(np.linalg.norm((x - y) / scaling, p))
    assert distance(x, x, scaling, p) == 0


class DenseLearner:
    """The formulas on dense tables, for points of [0, 1] and rewards in [0, 2]."""

    def __init__(self, settings):
        self.settings, self.points, size = settings, [], settings.max_repr
        self.weights, self.rewards = np.zeros((2, size, 3))
        self.moves = np.zeros((size, 3, size))

    def index(self, x, may_add=False):
        gaps = [abs(x[0] - point) for point in self.points]
        has_room = may_add and len(gaps) < self.settings.max_repr
        if has_room and min(gaps, default=np.inf) > self.settings.min_dist:
            self.points.append(x[0])
            return len(gaps)
        return np.argmin(gaps or [0])

    def add(self, x, a, reward, y, terminated, *_):
        settings, i, j = self.settings, self.index(x, True), self.index(y, True)
        for u, point in enumerate(self.points):
            w = u == i
            if hasattr(settings, "beta"):
                w = weight(settings.kernel_type, (point - self.points[i]) / settings.bandwidth)
            self.weights[u, a] += w
            self.rewards[u, a] += w * reward * (not getattr(settings, "reward_free", False))
            self.moves[u, a, j] += w * (not terminated)

    def plan(self, optimistic):
        settings, c = self.settings, self.settings.bonus_scale_factor
        cap = 2 * discounted_steps(settings.gamma, H)[0]
        if hasattr(settings, "beta"):
            n = settings.beta + self.weights
            b = np.minimum(c / np.sqrt(n) + (1 + settings.beta) * cap / n, cap)
        else:
            n = np.maximum(self.weights, 1)
            b = np.where(self.weights, 1 / n if settings.reward_free else bonus(n, c, cap), cap)
        q, values = np.zeros((H, *n.shape)), np.zeros(len(n))
        for h in reversed(range(H)):
            q[h] = (self.rewards + settings.gamma * self.moves @ values) / n + optimistic * b
            values = np.minimum(q[h].max(axis=1), cap if optimistic else np.inf)
        return q


@given(
    seed=st.integers(0, 999),
    min_dist=st.sampled_from([0, 0.06]),
    max_repr=st.sampled_from([1, 4, 17, 40]),
    own=st.sampled_from(
        [{"reward_free": False}, {"reward_free": True}]
        + [{"kernel_type": name, "bandwidth": 0.13, "beta": 0.2} for name in KERNELS]
    ),
)
def test_agents_follow_the_formulas(seed, min_dist, max_repr, own):
    agent = (RSKernelUCBVIAgent if "beta" in own else RSUCBVIAgent)(
        AsPoints(random_mdp(seed, high=2, n_states=24)),
        **{"horizon": H, "gamma": 0.8, "bonus_scale_factor": 0.3, "n_episodes": 30, "seed": seed},
        **{"min_dist": min_dist, "max_repr": max_repr, **own},
    )
    dense = DenseLearner(agent.settings)
    q = np.zeros((H, max_repr, 3))
    for step in fit_and_record(agent):
        row = q[step.h, dense.index(step.observation)]
        assert row[step.action] == pytest.approx(row.max())
        dense.add(*step)
        if step.terminated or step.truncated:
            q = dense.plan(optimistic=True)
    np.testing.assert_array_equal(agent.representatives[:, 0], dense.points)
    assert agent.history.scalars["representatives"][1][-1] == len(dense.points)
    q = dense.plan(optimistic=False)[:, : len(dense.points)]
    np.testing.assert_allclose(agent.export_policy()["values"], q[0].max(axis=1))
    for h, x in np.ndindex(H, 7):
        row = q[h, dense.index([x / 6.1])]
        assert row[agent.policy([x / 6.1], h)] == pytest.approx(row.max())


@settings(max_examples=12)
@given(norms, st.sampled_from([0.01, 0.05]), st.sampled_from([3, 1000]))
def test_representatives_are_far_apart_and_few(p, min_dist, max_repr):
    cover = {"lp_metric": p, "min_dist": min_dist, "max_repr": max_repr, "scaling": [1, 2]}
    agent = RSUCBVIAgent(get_benchmark_env(3), horizon=30, n_episodes=10, seed=0, **cover)
    agent.fit()
    points = agent.representatives / (1, 2)
    gaps = np.linalg.norm(points[:, None] - points, p, axis=2)
    assert 3 <= len(points) <= max_repr
    assert gaps[np.triu_indices(len(points), 1)].min() > min_dist


def test_without_a_least_distance_each_cell_visited_is_a_representative():
    agent = RSUCBVIAgent(
        GridWorld(array_observation=True), min_dist=0, gamma=0.5, horizon=20, n_episodes=40, seed=0
    )
    cells = {tuple(x) for t in fit_and_record(agent) for x in (t.observation, t.next_observation)}
    assert sorted(map(tuple, agent.representatives)) == sorted(cells)


def test_the_default_kernel_does_not_smooth():
    agent = RSKernelUCBVIAgent(get_benchmark_env(3), n_episodes=20, seed=0)
    agent.fit()
    model = agent._memory.model
    assert agent.horizon == 100
    assert len(agent.representatives) > 3
    assert model.weight.sum() == model.link_weight.sum() == agent.history.steps
    np.testing.assert_array_equal(model.weight, model.weight.round())


@pytest.mark.parametrize(("min_dist", "most"), [(0.1, 200), (0.3, 23), (9, 1), (1e-200, 2**31 - 1)])
def test_the_default_limit_is_a_covering_number(min_dist, most):
    agent = RSUCBVIAgent(get_benchmark_env(1), min_dist=min_dist, max_repr=None)
    assert agent._memory.cover.max_count == most


def test_an_unbounded_box_is_not_scaled():
    agent = RSUCBVIAgent("CartPole-v1", reward_range=(0, 1), n_episodes=3, seed=0)
    np.testing.assert_array_equal(agent._memory.cover.scaling, np.ones(4))
    assert agent.fit()["n_episodes"] == 3


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"kernel_type": "gausian"}, "kernel_type: .* Did you mean 'gaussian'"),
        ({"kernel_type": "exp-0"}, "kernel_type"),
        ({"lp_metric": 0.5}, "lp_metric"),
        ({"lp_metric": math.nan}, "lp_metric"),
        ({"scaling": [1]}, "scaling: give 2 numbers"),
        ({"scaling": [1, 0]}, "scaling"),
        ({"min_dist": 0, "max_repr": None}, "max_repr"),
    ],
)
def test_bad_settings(bad, message):
    with pytest.raises(UserError, match=message):
        RSKernelUCBVIAgent(get_benchmark_env(1), **bad)
