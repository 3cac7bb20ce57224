"""Callbacks run between episodes, and may stop a run or ask for a checkpoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rlverdict.agents.base import Agent
from rlverdict.common.errors import SettingError


@dataclass
class CallbackRecord:
    """Shared by a run's callbacks. `episode` counts from 0; `reward` and `steps` are its own."""

    agent: Agent
    evaluate: Callable[[int, int | None], float]
    """`evaluate(n_sim, horizon)`: the mean return of a copy of the policy on a fresh copy of the
    training environment, which leaves training untouched."""
    episode: int = 0
    reward: float = 0.0
    steps: int = 0
    loss: float | None = None
    """The sum of the latest values that the agent logged as `…loss`."""
    wants_stop: bool = False
    wants_checkpoint: bool = False

    def stop(self) -> None:
        """End training here. The policy as it now is becomes the final one."""
        self.wants_stop = True

    def checkpoint(self) -> None:
        self.wants_checkpoint = True

    def is_due(self, rate: int) -> bool:
        """True after every `rate` episodes; never for a rate of 0."""
        return rate > 0 and (self.episode + 1) % rate == 0


class Callback:
    """Override the events you want. A callback is saved in checkpoints with all its attributes,
    so it sees each event once however often the run resumes."""

    def begin(self, record: CallbackRecord) -> None:
        """Training starts."""

    def episode_begin(self, record: CallbackRecord) -> None:
        """Episode `record.episode` is about to start."""

    def episode_end(self, record: CallbackRecord) -> None:
        """The agent has learnt from all of that episode."""

    def end(self, record: CallbackRecord) -> None:
        """Training has finished."""


class LossCallback(Callback):
    def __init__(self, print_rate: int = 1) -> None:
        self.print_rate = print_rate

    def episode_end(self, record: CallbackRecord) -> None:
        if record.is_due(self.print_rate):
            loss = "none yet" if record.loss is None else f"{record.loss:.4g}"
            print(f"episode {record.episode}: loss {loss}, return {record.reward:g}")


class TimeCallback(Callback):
    def __init__(self, print_rate: int = 1) -> None:
        self.print_rate = print_rate
        self.started: float | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "started": None}  # a clock reading means nothing after a resume

    def episode_begin(self, record: CallbackRecord) -> None:
        self.started = time.perf_counter()

    def episode_end(self, record: CallbackRecord) -> None:
        if record.is_due(self.print_rate) and self.started is not None:
            ms = 1000 * (time.perf_counter() - self.started)
            print(f"episode {record.episode}: {ms:.3g} ms, {ms / record.steps:.3g} ms a step")


class CheckpointCallback(Callback):
    """Checkpoints by episodes, beside those that `checkpoint:` takes by time or steps."""

    def __init__(self, save_per_episode: int = 0, max_ckpt_nums: int = 5) -> None:
        self.save_per_episode = save_per_episode
        self.max_ckpt_nums = max_ckpt_nums

    def episode_end(self, record: CallbackRecord) -> None:
        if record.is_due(self.save_per_episode):
            record.checkpoint()


class EvaluateCallback(Callback):
    """Logs `eval_return` while training runs, where collectors and MLflow see it at once."""

    def __init__(self, eval_rate: int = 0, n_sim: int = 5, horizon: int | None = None) -> None:
        if n_sim < 1:
            raise SettingError(("n_sim",), "should be at least 1.")
        self.eval_rate, self.n_sim, self.horizon = eval_rate, n_sim, horizon

    def episode_end(self, record: CallbackRecord) -> None:
        if record.is_due(self.eval_rate):
            record.agent.log("eval_return", record.evaluate(self.n_sim, self.horizon))


class EarlyStoppingCallback(Callback):
    """Stops once the mean return of the last `window` training episodes reaches `target`."""

    def __init__(self, target: float, window: int = 20) -> None:
        if window < 1:
            raise SettingError(("window",), "should be at least 1.")
        self.target, self.window = target, window

    def episode_end(self, record: CallbackRecord) -> None:
        done = record.episode + 1
        recent = record.agent.history.returns[max(done - self.window, 0) : done]
        if done >= self.window and sum(recent) / self.window >= self.target:
            record.stop()


CALLBACKS: dict[str, type[Callback]] = {
    "loss": LossCallback,
    "time": TimeCallback,
    "checkpoint": CheckpointCallback,
    "evaluate": EvaluateCallback,
    "early_stopping": EarlyStoppingCallback,
}
