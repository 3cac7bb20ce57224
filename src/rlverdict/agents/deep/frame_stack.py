"""Observations made of an episode's last few frames."""

from typing import Any

from rlverdict.agents.training_env import TrainingEnv

Stack = tuple[Any, ...]


def stacked(stack: Stack | None, frame: Any, depth: int) -> Stack:
    """`stack` with `frame` as its newest. An episode's first frame fills a whole stack."""
    return (frame,) * depth if stack is None else (*stack[1:], frame)


class StackingEnv(TrainingEnv):
    """Observes tuples of `depth` frames, oldest first. Its observation space stays a frame's."""

    def __init__(self, *args: Any, depth: int) -> None:
        super().__init__(*args)
        self.depth = depth

    def reset(self, **kwargs: Any) -> tuple[Stack, dict[str, Any]]:
        frame, info = super().reset(**kwargs)
        self.observation = stacked(None, frame, self.depth)
        return self.observation, info

    def step(self, action: Any) -> tuple[Stack, float, bool, bool, dict[str, Any]]:
        before = self.observation
        frame, reward, terminated, truncated, info = super().step(action)
        stack = stacked(before, frame, self.depth)
        if not (terminated or truncated):
            self.observation = stack
        return stack, reward, terminated, truncated, info
