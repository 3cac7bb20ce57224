"""Each compiled environment against the real one."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import Limit
from rlverdict.agents.history import History
from rlverdict.agents.training_env import TrainingEnv
from rlverdict.envs.ball import BallBenchmark, PBall2D
from rlverdict.envs.mountain_car import ClassicMountainCar, MountainCar
from rlverdict.envs.puddle_world import PuddleWorld
from rlverdict.envs.twin_rooms import TwinRooms
from rlverdict.fast.envs.compiled_envs import CompiledEnvs, can_compile
from rlverdict.fast.envs.stepping import may_step, observe, step

TILTED = {"A": [[0.9, 0.2], [-0.1, 1.1]], "B": [[3, 1], [0, 2]], "reward_smoothness": (1.5,)}
ENVS = {
    "CartPole": lambda: gym.make("CartPole-v1"),
    "Acrobot": lambda: gym.make("Acrobot-v1", max_episode_steps=90),
    "MountainCar": lambda: gym.make("MountainCar-v0", goal_velocity=0.01),
    "Pendulum": lambda: gym.make("Pendulum-v1", g=9.0, max_episode_steps=60),
    "sparse car": MountainCar,
    "classic car": ClassicMountainCar,
    "puddles": PuddleWorld,
    "ball benchmark": lambda: BallBenchmark(5),
    "diamond": lambda: PBall2D(p=1, mu_init=(0.9, 0.9), **TILTED),
    "3-norm": lambda: PBall2D(p=3, **TILTED),
    "square": lambda: PBall2D(p=np.inf, **TILTED),
    "rooms": lambda: gym.wrappers.TimeLimit(TwinRooms(0.01, 0.05), 25),
}


def training(env, seed=0, horizon=None):
    history = History()
    history.step_records = []
    return TrainingEnv(env, history, seed, horizon)


def purposeful_action(name, observation, rng):
    """Often one that leads to the goal or a wall, which random play would seldom reach."""
    if name == "Pendulum":
        return np.float32([np.clip(rng.normal() + observation[2], -2, 2)])
    if name == "rooms":
        return rng.integers(4) if rng.random() < 0.2 else 0 if observation[0] % 1 < 0.75 else 2
    if name == "puddles":
        return rng.integers(4) if rng.random() < 0.3 else 2 if observation[0] < 0.95 else 0
    if name in ("MountainCar", "sparse car", "classic car", "Acrobot") and rng.random() < 0.95:
        return 2 * int(observation[-1] > 0)
    return rng.integers({"CartPole": 2, "ball benchmark": 5}.get(name, 3))


@pytest.mark.parametrize("name", ENVS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**31), horizon=st.sampled_from([None, 170, 7]))
def test_compiled_code_matches_step_for_step_and_hands_back_at_any_point(name, seed, horizon):
    real, doubled = (training(ENVS[name](), seed, horizon) for _ in range(2))
    rng, found, expected = np.random.default_rng(seed), [], []
    assert can_compile([doubled])

    def play_real():
        action = purposeful_action(name, real.observe(), rng)
        played = real.play(action)
        expected.append(
            [*played.observation, *played.next_observation, played.reward, *played[4:6]]
        )
        return action

    for length in rng.integers(1, 150, 4):
        limit = Limit(steps=real.history.steps + length)
        with CompiledEnvs([doubled]) as compiled, compiled.block(limit) as copies:
            while may_step(copies):
                observe(copies, 0)
                before = copies.observations[0].copy()
                outcome = step(copies, 0, float(np.squeeze(play_real())))
                found.append([*before, *copies.observations[0], *outcome])
        for _ in range(5):
            doubled.observe()
            played = doubled.play(play_real())
            found.append(
                [*played.observation, *played.next_observation, played.reward, *played[4:6]]
            )

    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    assert doubled.np_random.bit_generator.state == real.np_random.bit_generator.state
    ours, theirs = doubled.history, real.history
    assert (ours.steps, ours.end_steps, ours.lengths) == (
        theirs.steps,
        theirs.end_steps,
        theirs.lengths,
    )
    np.testing.assert_allclose(ours.returns, theirs.returns, rtol=1e-6)
    for episode, reference in zip(ours.step_records, theirs.step_records, strict=True):
        np.testing.assert_allclose(
            *([np.hstack(r) for r in e] for e in (episode, reference)), atol=1e-6
        )


def changed(env_id, **attributes):
    env = gym.make(env_id)
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: changed("CartPole-v1", gravity=1.6),
        lambda: changed("CartPole-v1", step=print),
        lambda: changed("CartPole-v1", action_space=gym.spaces.Discrete(1)),
        lambda: changed("Acrobot-v1", AVAIL_TORQUE=np.array([-2, 0, 2])),
        lambda: changed("MountainCar-v0", force=0.002),
        lambda: changed("Pendulum-v1", action_space=gym.spaces.Box(-1, 1)),
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: gym.make("CartPole-v1", render_mode="rgb_array"),
        lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")),
        lambda: gym.wrappers.ClipReward(TwinRooms(), 0, 0.5),
        type("Subclass", (CartPoleEnv,), {}),
        lambda: gym.make("MountainCarContinuous-v0"),
    ],
)
def test_a_modified_environment_is_not_compiled(make):
    assert not can_compile([training(make())])


@pytest.mark.parametrize(
    ("owner", "name", "value", "make"),
    [
        (AcrobotEnv, "LINK_MOI", 2.0, AcrobotEnv),
        (AcrobotEnv, "_terminal", lambda self: False, AcrobotEnv),
        (PBall2D, "_reward", lambda self, x, y: 1.0, BallBenchmark),
    ],
)
def test_a_patched_class_is_not_compiled(monkeypatch, owner, name, value, make):
    monkeypatch.setattr(owner, name, value)
    assert not can_compile([training(make())])


def test_copies_that_differ_are_not_compiled():
    assert not can_compile([training(BallBenchmark(1)), training(BallBenchmark(2))])
