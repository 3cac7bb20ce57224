"""Copies, pickles and keys of the environments that `EzPickle` rebuilds."""

import copy
import itertools
import pickle
import threading
from types import SimpleNamespace

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from rlverdict.envs.copying import copy_env, forgets_when_pickled
from rlverdict.envs.making import gym_make
from rlverdict.store.fingerprint import Fingerprint, KeyFingerprint

WAYS = [copy_env, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


class Paid(gym.Env, EzPickle):
    """Pays `wage` and the machine's `tip` at each step."""

    def __init__(self, wage=1.0):
        EzPickle.__init__(self, wage)
        self.observation_space = self.action_space = gym.spaces.Discrete(1)
        self.wage = wage
        self.machine = SimpleNamespace(lock=threading.Lock(), tip=0.0)
        self.pay = lambda: self.wage + self.machine.tip
        self.again = self.reset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, self.pay(), self.t == 10, False, {}


class Connected(Paid):
    clients = itertools.count()

    def __init__(self, wage=1.0):
        super().__init__(wage)
        self.client = next(self.clients)


def key(env):
    return KeyFingerprint().of(env)


def played(env, n_steps, seed=None):
    env.action_space.seed(n_steps)
    steps = [] if seed is None else [env.reset(seed=seed)[0]]
    for _ in range(n_steps):
        steps.append(env.step(env.action_space.sample())[:4])
        if any(steps[-1][2:]):
            steps.append(env.reset()[0])
    return steps


def alike(one, other):
    return data_equivalence(one, other, exact=True)


@given(st.floats(-9, 9), st.floats(-9, 9), st.sampled_from(WAYS))
def test_a_copy_pays_what_was_edited_in(wage, tip, way):
    env = gym.wrappers.TimeLimit(Paid(), 5)
    env.unwrapped.wage, env.unwrapped.machine.tip = wage, tip
    copied = way(env)
    env.unwrapped.wage = 100
    copied.reset()
    assert copied.step(0)[1] == wage + tip


def test_only_an_edit_changes_the_key():
    env = Paid(2.0)
    arguments = {"_ezpickle_args": [2.0], "_ezpickle_kwargs": {}}
    in_release_1 = Fingerprint().of([Paid, arguments])
    assert Fingerprint().of(env) == in_release_1
    played(env, 3, seed=1)
    assert Fingerprint().of(env) == in_release_1
    keys = [key(env)]
    for tip in (1.0, 2.0, 1.0):
        env.machine.tip = tip
        keys.append(key(env))
    assert keys[0] != keys[1] != keys[2] and keys[1] == keys[3]


@pytest.mark.parametrize("use", [copy_env, key])
def test_an_edit_that_cannot_be_copied_is_named(use):
    env = Paid()
    env.machine.guard = threading.Lock()
    with pytest.raises(UserError, match=r"Paid\.machine\.guard holds a lock.*Give a function"):
        use(env)


def test_a_handle_is_not_shared_between_copies():
    with pytest.raises(UserError, match=r"Connected\.client differs each time"):
        key(Connected())


def test_a_pickle_of_only_the_arguments_still_loads():
    env = Paid.__new__(Paid)
    env.__setstate__({"_ezpickle_args": (4.0,), "_ezpickle_kwargs": {}})
    assert env.pay() == 4


def weightless(env):
    env.model.opt.gravity[2] = 0


def heavy(env):
    env.model.body_mass[1:] *= 3
    env.model.opt.timestep /= 2


def windy(env):
    env.enable_wind = True


def on_the_moon(env):
    env.world.gravity = (0, -1.6)


def slippery(env):
    env.fd_edge.friction = 0.0


def always_sticks(env):
    env.ale.setFloat("repeat_action_probability", 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "env_id", "edit"),
    [
        ("mujoco", "Hopper-v5", weightless),
        ("mujoco", "Ant-v5", heavy),
        ("Box2D", "LunarLander-v3", windy),
        ("Box2D", "BipedalWalker-v3", on_the_moon),
        ("Box2D", "BipedalWalker-v3", slippery),
        ("ale_py", "ALE/Breakout-v5", always_sticks),
    ],
)
def test_an_edited_simulator_is_copied_as_it_is(module, env_id, edit):
    pytest.importorskip(module)

    def made():
        return gym.wrappers.RecordEpisodeStatistics(gym.make(env_id))

    env, reference, plain = made(), made(), made()
    played(env, 5, seed=1)
    assert len(key(env.unwrapped)) == 2  # its class and its arguments, as in release 1
    edit(env.unwrapped), edit(reference.unwrapped)
    assert key(env.unwrapped) == key(reference.unwrapped) != key(plain.unwrapped)
    expected = played(reference, 40, seed=0)
    assert not alike(expected, played(plain, 40, seed=0))
    for way in WAYS:
        assert alike(played(way(env), 40, seed=0), expected)


@pytest.mark.slow
def test_a_subclass_may_have_arguments_of_its_own():
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    class Lunar(HopperEnv):
        def __init__(self, gravity):
            super().__init__()
            self.model.opt.gravity[2] = gravity

    env = Lunar(-1.6)
    env.mujoco_renderer.camera_id = 0
    copied = copy_env(env)
    assert copied.mujoco_renderer.camera_id == 0 and not forgets_when_pickled(env)
    assert alike(played(copied, 20, seed=0), played(env, 20, seed=0))
    assert key(Lunar(-1.6)) == key(Lunar(-1.6)) != key(Lunar(-3.7))


@pytest.mark.slow
def test_views_of_mujoco_follow_the_copy():
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    class Watched(HopperEnv):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.position, self.torso = self.data.qpos, self.model.body("torso")

    env = Watched()
    env.torso.mass[0] = 9
    played(env, 3, seed=0)
    copied = copy_env(env)
    played(copied, 3)
    assert copied.torso.mass[0] == 9 and copied.mujoco_renderer.data is copied.data
    assert alike(copied.position, copied.data.qpos) and not alike(copied.position, env.position)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "env_id", "params"),
    [
        ("mujoco", "Ant-v5", {}),
        ("mujoco", "Humanoid-v5", {}),
        ("ale_py", "ALE/Breakout-v5", {"repeat_action_probability": 0.7}),
        ("ale_py", "ALE/Pong-v5", {"frameskip": (1, 3), "continuous": True}),
    ],
)
def test_a_pickle_goes_on_from_mid_episode(module, env_id, params):
    pytest.importorskip(module)
    env, undisturbed = gym_make(env_id, **params), gym_make(env_id, **params)
    played(env, 30, seed=0), played(undisturbed, 30, seed=0)
    assert not forgets_when_pickled(env)
    for n_steps in range(50, 56):
        env = cloudpickle.loads(cloudpickle.dumps(env))
        if module == "ale_py":
            screens = (each.unwrapped.ale.getScreenRGB() for each in (env, undisturbed))
            assert np.array_equal(*screens)
        assert alike(played(env, n_steps), played(undisturbed, n_steps))


def test_other_simulators_are_not_trusted_to_resume():
    assert forgets_when_pickled(Paid())
    assert not forgets_when_pickled(gym.make("CartPole-v1"))
