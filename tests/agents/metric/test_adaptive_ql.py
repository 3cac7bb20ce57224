import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from rlverdict.agents import AdaptiveQLAgent
from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.agents.metric.partition import find_leaf, leaves
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, get_benchmark_env
from tests.agents.tabular.tasks import AsPoints, bonus, discounted_steps, fit_and_record, random_mdp

H = 4


@pytest.fixture(scope="module")
def fitted():
    agent = AdaptiveQLAgent(get_benchmark_env(3), horizon=H, n_episodes=1500, seed=0)
    agent.fit()
    return agent


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0.6, 1.0]))
def test_updates_follow_the_formulas(seed, gamma):
    """Each tree is kept here as a list of intervals [low, high, q, n]."""
    env = AsPoints(random_mdp(seed, high=2, n_states=12))
    agent = AdaptiveQLAgent(
        env, horizon=H, gamma=gamma, bonus_scale_factor=0.3, n_episodes=120, seed=seed
    )
    cap = 2 * discounted_steps(gamma, H)
    trees = [[[[0, 1, cap[h], 0]] for _ in range(3)] for h in range(H + 1)]

    def cells(h, x):
        return [next(cell for cell in tree if cell[0] < x[0] <= cell[1]) for tree in trees[h]]

    for x, a, reward, y, terminated, _, h in fit_and_record(agent):
        low, high, q, n = cell = cells(h, x)[a]
        assert q == pytest.approx(max(rival[2] for rival in cells(h, x)))
        future = (not terminated) * min(cap[h + 1], max(rival[2] for rival in cells(h + 1, y)))
        n += 1
        q += (H + 1) / (H + n) * (reward + bonus(n, 0.3, cap[h]) + gamma * future - q)
        cell[2:] = q, n
        if n >= (high - low) ** -2:
            cell[1] = (low + high) / 2
            trees[h][a].append([cell[1], high, q, n])
    arrays = agent.export_policy()
    for h, a in np.ndindex(H, 3):
        found = leaves(arrays["first_child"], 3 * h + a, 1)
        ours = sorted((c.corner[0], c.corner[0] + c.side, arrays["q"][c.node]) for c in found)
        np.testing.assert_allclose(ours, [cell[:3] for cell in sorted(trees[h][a])])


def test_leaves_tile_the_box_and_have_the_visits_of_their_depth(fitted):
    first_child, deepest = fitted.export_policy()["first_child"], 0
    for root in range(H * 5):
        cells = list(leaves(first_child, root, 2))
        assert sum(cell.side**2 for cell in cells) == 1
        for node, corner, side in cells:
            found, depth = find_leaf(first_child, root, corner + side / 2)
            assert (found, 2.0**-depth) == (node, side)
            assert find_leaf(first_child, root, corner + side)[0] == node  # faces go to the lower
            assert depth == 0 or 4 ** (depth - 1) <= fitted._memory.visits[node] < 4**depth
            deepest = max(depth, deepest)
    assert deepest >= 4


def test_children_inherit_the_updated_value():
    agent = AdaptiveQLAgent(AsPoints(Chain()), horizon=1, n_episodes=1)
    agent.fit()
    # Two roots, then the first one's two halves: reward 0.05 + bonus 1.
    np.testing.assert_array_equal(agent.export_policy()["q"], [1.05, 1, 1.05, 1.05])


def test_a_point_outside_the_box_goes_to_the_nearest_leaf(fitted):
    first_child = fitted.export_policy()["first_child"]
    for outside in ([-3, 0.5], [0.5, 1e300], [np.inf, -np.inf]):
        x = np.array(outside)
        assert find_leaf(first_child, 7, x) == find_leaf(first_child, 7, x.clip(1e-9, 1 - 1e-9))


def test_an_imported_partition_is_drawn(fitted):
    blank = AdaptiveQLAgent(get_benchmark_env(3), horizon=H)
    blank.import_policy(fitted.export_policy())
    (tiles,) = blank.plot_partition(3, 1, ax=Figure().subplots()).collections
    cells = list(leaves(fitted.export_policy()["first_child"], 3 * 5 + 1, 2))
    np.testing.assert_array_equal(
        tiles.get_array(), fitted._memory.forest.q[[c.node for c in cells]]
    )
    assert sum(np.ptp(path.vertices, axis=0).prod() for path in tiles.get_paths()) == 4
    with pytest.raises(UserError, match="action 5"):
        blank.plot_partition(0, 5)
    with pytest.raises(UserError, match="2 dimensions"):
        AdaptiveQLAgent(AsPoints(Chain())).plot_partition(0, 0)


def test_refusals():
    with pytest.raises(UnsupportedEnvironment, match="unbounded"):
        AdaptiveQLAgent("CartPole-v1", reward_range=(0, 1))
    wide = gym.wrappers.TransformObservation(Chain(), np.eye(13).take, gym.spaces.Box(0, 1, (13,)))
    with pytest.raises(UnsupportedEnvironment, match="has 13"):
        AdaptiveQLAgent(wide)
