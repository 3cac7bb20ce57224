"""Replay against a plain list of everything that happened."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents.deep.replay import Replay

EPISODES = st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=6)


@given(EPISODES, st.integers(1, 12), st.integers(1, 4), st.integers(1, 4))
def test_samples_are_the_latest_returns_and_stay_in_their_episodes(episodes, size, depth, n_steps):
    """Replay is told of no truncation, so these cases cover dropped episodes too."""
    replay, expected = Replay(size, depth, np.float32([0]), 0), []
    for episode, (length, terminates) in enumerate(episodes):
        frames = [10 * episode + h for h in range(length + 1)]
        stacks = [([frames[0]] * depth + frames[: h + 1])[-depth:] for h in range(length + 1)]
        for h in range(length):
            ends = terminates and h == length - 1
            replay.add([frames[h]], -frames[h], frames[h] + 1, [frames[h + 1]], ends, h)
            end = min(h + n_steps, length)
            total = sum(0.5 ** (k - h) * (frames[k] + 1) for k in range(h, end))
            discount = 0 if terminates and end == length else 0.5 ** (end - h)
            expected.append((stacks[h], -frames[h], total, stacks[end], discount))
        replay = pickle.loads(pickle.dumps(replay))
    expected = expected[-size:]
    sample = replay.sample((np.arange(len(expected)) + 0.5) / len(expected), n_steps, 0.5)
    assert list(zip(*(column.tolist() for column in sample), strict=True)) == expected


@pytest.mark.parametrize("n_added", [3, 1500])
def test_a_pickle_holds_only_the_filled_part_and_bytes_stay_bytes(n_added):
    frame = np.zeros(1000, np.uint8)
    replay = Replay(1_000_000, 4, frame, 0)
    for t in range(n_added):
        replay.add(frame + t % 256, 0, 0, frame, False, t)
    assert len(pickle.dumps(replay)) < n_added * 2050 + 1000
    assert replay.sample(np.array([0.9999]), 1, 1).rows[0, -1] == (n_added - 1) % 256
