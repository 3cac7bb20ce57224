"""The parts of the Atari 100k protocol for which Gymnasium has no wrapper."""

from typing import Any

import gymnasium as gym


class EpisodicLifeEnv(gym.Wrapper):
    """Ends an episode at each lost life. The next one goes on from there in the same game, where
    Gymnasium's `terminal_on_life_loss` would start a new game."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.lives = 0
        self.next_start: tuple[Any, dict[str, Any]] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        start, self.next_start = self.next_start, None
        if start is None or seed is not None:
            start = self.env.reset(seed=seed, options=options)
        self.lives = start[1]["lives"]
        return start

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # Some games show no lives for a few frames before they are over.
        lost_one = 0 < info["lives"] < self.lives and not (terminated or truncated)
        self.lives, self.next_start = info["lives"], (observation, info) if lost_one else None
        return observation, reward, terminated or lost_one, truncated, info


class RandomActions(gym.ActionWrapper):
    """Replaces an action by a uniformly random one with probability `epsilon`."""

    def __init__(self, env: gym.Env, epsilon: float) -> None:
        super().__init__(env)
        self.epsilon = epsilon

    def action(self, action: Any) -> Any:
        if self.np_random.random() >= self.epsilon:
            return action
        self.action_space.seed(int(self.np_random.integers(2**31)))
        return self.action_space.sample()
