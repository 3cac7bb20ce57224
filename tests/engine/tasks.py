"""Environments, wrappers and agents whose returns can be worked out by hand."""

import os
import random
import signal
import socket
import tempfile
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlverdict.agents import Agent


class Corridor(gym.Env):
    """Eight steps. Each pays `pay` times its action, 0 or 1, and shows how far it has come."""

    max_episode_steps = 8

    def __init__(self, pay=1.0):
        self.observation_space = Box(0, 100, (1,), np.float32)
        self.action_space = Discrete(2)
        self.pay, self.t = pay, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.shown(0), {}

    def step(self, action):
        self.t += 1
        is_over = self.t == self.max_episode_steps
        return self.shown(action), self.paid(action), is_over, False, {"moved": action}

    def shown(self, action):
        return np.array([self.t], np.float32)

    def paid(self, action):
        return self.pay * float(action)


class Arcade(Corridor):
    """Four lives of two steps, at 7 a step."""

    ale = property(lambda self: self)

    def lives(self):
        return 4 - self.t // 2

    def paid(self, action):
        return 7.0


class Dial(Corridor):
    """Seven steps, showing 50 plus 4 times the last action. Alternating from 1 shows four 50s and
    four 54s: a mean of 52 and a deviation of 2."""

    max_episode_steps = 7

    def shown(self, action):
        return np.array([50 + 4 * action], np.float32)


class Pedal(Corridor):
    """Pays the size of the action, and then writes over the caller's array."""

    def __init__(self, limit=1):
        super().__init__()
        self.action_space = Box(-limit, limit, (1,), np.float32)

    def paid(self, action):
        size = abs(float(action[0]))
        action[:] = 99
        return size


class Packed(Corridor):
    def paid(self, action):
        return np.array([float(action)])


class Emptying(Corridor):
    def __init__(self, options):
        super().__init__(options["rates"].pop())


class Exclusive(Corridor):
    copies = 0

    def __init__(self):
        if Exclusive.copies:
            raise OSError("the licence is in use")
        super().__init__()
        Exclusive.copies += 1

    def close(self):
        Exclusive.copies -= 1


class Connected(Dial):
    def __init__(self):
        super().__init__()
        self.log, self.ends = tempfile.TemporaryFile(), socket.socketpair()  # noqa: SIM115

    def close(self):
        for each in (self.log, *self.ends):
            each.close()


class Crashes(Corridor):
    def paid(self, action):
        os.kill(os.getpid(), signal.SIGKILL)


class Hangs(Corridor):
    def paid(self, action):
        time.sleep(600)


class Lottery(Corridor):
    """Its rate of pay is drawn when it is built, from the given source."""

    def __init__(self, source):
        draw = {"global": np.random, "python": random, "own": np.random.default_rng()}[source]
        super().__init__(draw.random())


class Noise(Corridor):
    """Pays a uniform draw at each step."""

    def paid(self, action):
        return float(self.draw())

    def draw(self):
        return self.np_random.random()


class KeepsOwnStream(Noise):
    def __init__(self):
        super().__init__()
        self.stream = random.Random(7)

    def draw(self):
        return self.stream.random()


class ForgetsSuper(Noise):
    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.shown(0), {}


class FixesGlobalAtReset(Noise):
    def reset(self, **arguments):
        np.random.seed(3)
        return super().reset(**arguments)

    def draw(self):
        return np.random.random()


class FixesGlobalWhenBuilt(Noise):
    def __init__(self):
        super().__init__()
        random.seed(3)

    def draw(self):
        return random.random()


class RestartsOwnStream(Noise):
    def reset(self, **arguments):
        self.stream = np.random.default_rng(7)
        return super().reset(**arguments)

    def draw(self):
        return self.stream.random()


class HidesItsStream(Noise):
    state = 1

    def draw(self):
        self.state = self.state * 48271 % 2147483647
        return self.state / 2147483647


class DrawsLate(Corridor):
    """Rightly seeded. Its episodes differ from the start, and its only draw is at the last step."""

    max_episode_steps, episodes = 12, 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def paid(self, action):
        return self.np_random.random() if self.t == 12 else self.episodes


class SamplesASpace(Noise):
    def __init__(self):
        super().__init__()
        self.goals = Box(0, 1, ())

    def draw(self):
        return self.goals.sample()


class TwoStarts(Corridor):
    """Rightly seeded, but with so few outcomes that two seeds often agree."""

    def reset(self, **arguments):
        answer = super().reset(**arguments)
        self.pay = float(self.np_random.integers(2))
        return answer


class Triple(gym.RewardWrapper):
    def reward(self, reward):
        return 3 * reward


class DeclaredTriple(Triple):
    role = "training"


class Shaped(gym.Wrapper):
    """Adds 1 to the reward and 1 to the observation, and gives up after three steps."""

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        self.steps = 0
        return observation + 1, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        return observation + 1, reward + 1, terminated or self.steps == 3, truncated, info


class Twice(gym.Wrapper):
    def step(self, action):
        _, first, *_ = self.env.step(action)
        observation, second, *rest = self.env.step(action)
        return observation, first + second, *rest


class Novelty(gym.Wrapper):
    """A bonus that fades with the visits to a state."""

    def __init__(self, env):
        super().__init__(env)
        self.visits = {}

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.visits[observation[0]] = self.visits.get(observation[0], 0) + 1
        return observation, reward + 1 / self.visits[observation[0]], *rest


class Jitter(gym.RewardWrapper):
    """Random, but the same however much it has seen: it adds 5, give or take a thousandth."""

    def __init__(self, env):
        super().__init__(env)
        self.stream = np.random.default_rng()

    def reward(self, reward):
        return reward + 5 + self.stream.uniform(-1e-3, 1e-3)


class Standardise(gym.ObservationWrapper):
    """Learns, and has no switch to stop that."""

    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, observation):
        self.seen.append(float(observation[0]))
        return (observation - np.mean(self.seen)) / (np.std(self.seen) + 1e-8)


class Shift(gym.ObservationWrapper):
    """With `Unshift`, a pair that leaves observations alone only if each is applied once."""

    def observation(self, observation):
        return observation / 10


class Unshift(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * 10


class Bound(gym.Wrapper):
    """Clips observations and nothing else, though its class does not say so."""

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation.clip(-10, 10), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation.clip(-10, 10), *rest


class CapReward(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, min(reward, 1.5), *rest


class SwitchingCost(gym.Wrapper):
    """Remembers the last action, even over a reset. Keeping to it triples the reward."""

    last = 1

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        factor, self.last = 3 if action == self.last else 2, action
        return observation, factor * reward, *rest


class SharedPeak(gym.RewardWrapper):
    peak = 1.0

    def reward(self, reward):
        SharedPeak.peak = max(SharedPeak.peak, abs(reward))
        return reward / SharedPeak.peak


class SharedMean(gym.ObservationWrapper):
    seen = []

    def observation(self, observation):
        self.seen.append(observation[0])
        return observation - np.mean(self.seen)


class Filter:
    def __init__(self):
        self.seen = []

    def __call__(self, value):
        self.seen.append(np.ravel(value)[0])
        return (value - np.mean(self.seen)) / (np.std(self.seen) + 1e-8)


def filtered():
    env = gym.wrappers.TransformObservation(Dial(pay=20), Filter(), None)
    return gym.wrappers.TransformReward(env, Filter())


class Peeks(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + self.unwrapped.pay


def as_cleanrl_does():
    env = gym.wrappers.NormalizeObservation(Dial(pay=20))
    env = gym.wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), None)
    env = gym.wrappers.NormalizeReward(env)
    return gym.wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))


class Plays(Agent):
    def __init__(self, env, action=1, **kwargs):
        super().__init__(env, **kwargs)
        self.action = action

    def act(self, observation, h):
        return self.action

    def policy(self, observation, h=0):
        return self.action


class Gauged(Agent):
    """Trains by alternating. Its policy plays 1 only at about one deviation from the mean."""

    def act(self, observation, h):
        return (h + 1) % 2

    def policy(self, observation):
        return int(0.75 < abs(np.ravel(observation)[-1]) < 1.25)


class Echo(Agent):
    """Its policy is the action that it was last told it took, which was a quarter."""

    def act(self, observation, h):
        return np.array([0.25], np.float32)

    def learn(self, transition):
        self.told = transition.action.copy()

    def policy(self, observation, h=0):
        return getattr(self, "told", np.zeros(1, np.float32))


class Loner(Plays):
    """Trains on a copy of the environment that nobody watches."""

    def fit(self):
        env = Corridor()
        env.reset()
        env.step(1)
        return {}


class Ramp(Corridor):
    """A reset may say how far along it starts."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = (options or {}).get("start", 0)
        return self.shown(0), {}


class StartsLate(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"start": 6})


class MovesAhead(gym.Wrapper):
    """A curriculum that edits the task, and watches the steps."""

    def reset(self, **kwargs):
        _, info = self.env.reset(**kwargs)
        self.unwrapped.t = 6
        return self.unwrapped.shown(0), info

    def step(self, action):
        self.latest = self.env.step(action)
        return self.latest


class Enriches(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.core = env.unwrapped

    def reset(self, **kwargs):
        self.core.pay = 50
        return self.env.reset(**kwargs)


class ShowsPay(gym.ObservationWrapper):
    """Only reads the task, and shows 1 where that pays."""

    def observation(self, observation):
        return np.array([self.unwrapped.pay > 0], np.float32)


class EnrichesByName(gym.Wrapper):
    def reset(self, **kwargs):
        self.env.set_wrapper_attr("pay", 50)
        return self.env.reset(**kwargs)

    def step(self, action):
        return self.env.step(action)


class Shield(gym.ActionWrapper):
    """Overrules the agent in a state that no short trial reaches."""

    def reset(self, **kwargs):
        self.core = self.unwrapped
        return self.env.reset(**kwargs)

    def action(self, action):
        return 0 if self.core.t == 30 else action


class Hallway(Corridor):
    max_episode_steps = 40
