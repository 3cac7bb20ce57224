"""Tiny agents and environments. Tests copy this file beside an experiment, as a user's module.

What they do wrong, and where they keep a journal, comes from the process's environment, so that
it is no part of a run's key.
"""

import ctypes
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

from rlverdict.agents import Agent
from rlverdict.collectors import Callback, Collector
from rlverdict.envs import FiniteMDP


def note(event, **facts):
    with Path(os.environ["TOY_JOURNAL"]).open("a") as journal:
        journal.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


def journal_text():
    return Path(os.environ["TOY_JOURNAL"]).read_text()


def fault(kind):
    if file := os.environ.get("TOY_FAULT_FILE"):  # for workers that outlive a test
        return Path(file).read_text() == kind
    return os.environ.get("TOY_FAULT") == kind


class Walk(gym.Env):
    """Five states in a row with noisy rewards; an episode ends at the right or after 9 steps."""

    observation_space = gym.spaces.Discrete(5)

    def __init__(self, bonus=0.0):
        self.action_space = gym.spaces.Discrete(2)
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.t = 0
        return 0, {}

    def step(self, action):
        self.state = max(self.state + (1 if action else -1), 0)
        self.t += 1
        reward = self.bonus + self.state / 4 + self.np_random.random()
        return self.state, reward, self.state == 4, self.t == 9, {}


class GlobalWalk(Walk):
    def __init__(self):
        super().__init__(bonus=random.random())

    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward + np.random.random(), *rest


class Unsaveable(Walk):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Counted(Walk):
    def __init__(self):
        super().__init__()
        note("opened")

    def close(self):
        note("closed")


class Simulator(Walk):
    """Has a process of its own, which does not end by itself."""

    def reset(self, **options):
        if not hasattr(self, "child"):
            self.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            note("simulator", child=self.child.pid)
        return super().reset(**options)

    def close(self):
        if hasattr(self, "child"):
            self.child.kill()
            self.child.wait()


class Slippery(Walk):
    """Notes which process plays it, and goes wrong at its 40th step as TOY_FAULT says."""

    steps = 0

    def reset(self, **options):
        note("reset")
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        if self.steps == 40:
            if fault("env raises"):
                raise KeyError("slipped")
            if fault("env dies once") and '"dying"' not in journal_text():
                note("dying")
                os.kill(os.getpid(), signal.SIGKILL)
            if fault("env hangs"):
                note("hanging")
                ctypes.PyDLL(None).sleep(600)  # as compiled code that lets no other thread run
            if fault("env is evicted once") and '"evicted"' not in journal_text():
                note("evicted")
                os.kill(os.getpid(), signal.SIGTERM)
        return super().step(action)

    def raise_bonus(self):
        self.bonus += 1

    def close(self):
        note("closed")


class Spoilt(Walk):
    """Its 50th step has a value that is not finite."""

    observation_space = gym.spaces.Box(0, 4, ())

    def __init__(self, what, value):
        super().__init__()
        self.what, self.value, self.steps = what, float(value), 0

    def step(self, action):
        parts = dict(
            zip(("observation", "reward", "a", "b", "c"), super().step(action), strict=True)
        )
        self.steps += 1
        if self.steps == 50:
            parts[self.what] = self.value
        return tuple(parts.values())


class Learner(Agent):
    """Q-learning in Python. It notes where each stretch of training starts."""

    def __init__(self, env, rate=0.3, **kwargs):
        super().__init__(env, **kwargs)
        self.rate, self.q = rate, np.zeros((5, 2))

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "has_started"}

    def advance(self, limit):
        if not hasattr(self, "has_started"):
            self.has_started = True
            note("start", agent=type(self).__name__, step=self.history.steps)
        super().advance(limit)

    def draw(self):
        return self.rng.random()

    def act(self, observation, h):
        return int(self.draw() < 0.5) if self.draw() < 0.5 else self.policy(observation)

    def learn(self, step):
        state, following = int(step.observation), int(step.next_observation)
        target = step.reward + 0.9 * self.q[following].max() * (not step.terminated)
        self.error = target - self.q[state, step.action]
        self.q[state, step.action] += self.rate * self.error

    def end_episode(self):
        self.log("loss", self.error**2)

    def policy(self, observation, h=0):
        return int(self.q[int(observation)].argmax())

    def export_policy(self):
        return {"q": self.q}

    def import_policy(self, arrays):
        self.q = arrays["q"]


class GlobalLearner(Learner):
    """Draws from the global generators everywhere, and is stored as a pickle."""

    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.q += np.random.random((5, 2))

    def draw(self):
        return (random.random() + np.random.random()) % 1

    def policy(self, observation, h=0):
        return int(random.random() < 0.2) or super().policy(observation)


class Tally(Learner):
    """Its policy tells how many steps it has taken."""

    def export_policy(self):
        return {"q": self.q, "steps": np.array(self.history.steps)}


class Heavy(Learner):
    """Its checkpoints take several megabytes."""

    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.ballast = self.rng.random(800_000)


class Chatty(Learner):
    def end_episode(self):
        for name in ("loss", "score", "Q(s, a)", "Q[s, a]", "/../" + "x" * 300):
            self.log(name, 1)


class Scheduled(Learner):
    def learn(self, step):
        self.rate = 1 - self.history.steps / (self.budget.amount + 1)
        super().learn(step)


class Forgetful(Learner):
    def __setstate__(self, state):
        vars(self).update(state, resumed_exactly=False)


class GraphKeeper(Learner):
    def end_episode(self):
        import torch

        self.log_probs = [torch.ones(1, requires_grad=True).log()]


class Unloadable(Learner):
    def __setstate__(self, state):
        raise RuntimeError("not today")


class TwoEnvs(Learner):
    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.add_env()


class Planner(Agent):
    def fit(self):
        while fault("planner hangs"):
            print("thinking")
            time.sleep(0.02)

    def policy(self, observation, h=0):
        return 1


class Faulty(Learner):
    """Goes wrong at step 130, as TOY_FAULT says."""

    def learn(self, step):
        super().learn(step)
        if self.history.steps != 130:
            return
        if fault("raises"):
            raise KeyError("lost")
        if fault("exits"):
            sys.exit(3)
        if fault("loss"):
            self.log("value_loss", float("nan"))
        if fault("slow"):
            time.sleep(0.3)
        if fault("interrupt"):
            signal.raise_signal(signal.SIGINT)
        if fault("evicted"):
            signal.raise_signal(signal.SIGTERM)
        is_first_death = '"dying"' not in journal_text()
        if fault("dies") or (fault("dies once") and is_first_death):
            note("dying")
            os.kill(os.getpid(), signal.SIGKILL)

    def import_policy(self, arrays):
        if fault("policy"):
            raise ZeroDivisionError("no policy")
        super().import_policy(arrays)

    def export_policy(self):
        return {"q": self.q * (np.nan if fault("weights") else 1)}


class Dawdler(Learner):
    """With the fault, it stays near step 200 for as long as a test needs."""

    def learn(self, step):
        super().learn(step)
        if fault("dawdles") and self.history.steps >= 200:
            note("dawdling")
            time.sleep(0.1)

    def advance(self, limit):
        is_slow = fault("dawdles") and self.history.steps >= 190
        step = max(190, self.history.steps + 1) if fault("dawdles") else limit.steps
        super().advance(limit._replace(steps=min(limit.steps, step + is_slow)))


class Events(Collector):
    def write(self, *words):
        with (self.directory / "events").open("a") as file:
            print(*words, file=file)

    def pre_training(self):
        note("pre_training", first_episode=self.first_episode)

    def begin_episode(self):
        self.write("begin")

    def step(self, record):
        self.write("step", record.step, record.reward)

    def end_episode(self, record):
        self.write("end", *record)

    def flush(self):
        random.random()

    def end_training(self):
        note("end_training")


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def begin(self, record):
        self.events.append(["begin", random.random() * 0])

    def episode_begin(self, record):
        self.events.append(["episode_begin", record.episode + random.random() * 0])

    def episode_end(self, record):
        self.events.append(["episode_end", record.episode, record.reward, record.steps])
        record.evaluate(1, None)

    def end(self, record):
        note("callback", events=self.events)
        record.agent.log("farewell", 1)


def drawn_bandit():
    """Its one reward is drawn as it is built."""
    return FiniteMDP([[np.random.random()]], [[[1.0]]])


class StopAtTwelve(Callback):
    def episode_end(self, record):
        if record.evaluate(1, None) >= 12:
            record.stop()


class PaysOne(Walk):
    def step(self, action):
        self.t += 1
        return 0, 1.0, False, self.t == 20, {}


class WarnsEarly(Faulty):
    def learn(self, step):
        if self.history.steps == 1:
            warnings.warn("an early doubt", stacklevel=1)
        super().learn(step)
