"""Tiny agents whose scores are known in advance."""

import pytest

MODULE = """
    from pathlib import Path

    import gymnasium as gym
    import numpy as np

    from rlverdict.agents import Agent

    class Pays(gym.Env):
        '''One step, which pays the action times `scale`.'''

        observation_space = gym.spaces.Discrete(1)
        action_space = gym.spaces.Box(-1e6, 1e6, (1,), np.float64)
        max_episode_steps = 1

        def __init__(self, scale: float = 1.0):
            self.scale = scale

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, self.scale * float(action[0]), True, False, {}

    class Bids(Agent):
        '''Plays `level`, plus noise drawn once, plus `gain` for each step learnt from.'''

        def __init__(self, env, level=0.0, noise=0.0, gain=0.0, **kwargs):
            super().__init__(env, **kwargs)
            self.bid, self.gain = level + noise * self.rng.standard_normal(), gain

        def act(self, observation, h):
            if (Path(__file__).parent / f"stop-{self.seed}").exists():
                raise KeyboardInterrupt
            return self.policy(observation)

        def learn(self, transition):
            self.bid += self.gain

        def policy(self, observation, h=0):
            return np.array([self.bid])

        def cautions(self):
            return ["it unlearns."] if self.gain < 0 else []
"""

TASK = "train_env: {constructor: bidding.Pays}"


def write_study(project, agents, more="", task=TASK):
    """`agents` maps each name to the arguments of a `Bids`."""
    project.write(MODULE, "bidding.py")
    lines = [
        f"  {name!r}: {{agent_class: bidding.Bids, init_kwargs: {arguments}}}"
        for name, arguments in agents.items()
    ]
    head = ["n_fit: 2", "n_sim: 1", "budget: {steps: 4}", "eval_every: 2", task, more, "agents:"]
    return project.write("\n".join([*head, *lines]))


def scores_by_agent(project):
    return project.table("scores").groupby("agent", sort=False)["score"].agg(list).to_dict()


def n_stored(project):
    return len(list(project.output_dir.rglob("manifest.json")))


def near(*values):
    return pytest.approx(list(values))
