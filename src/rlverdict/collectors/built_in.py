"""The console, pickle and TensorBoard collectors."""

import importlib.util
import pickle
import time
from collections import Counter
from typing import Any

from rlverdict.agents.history import StepRecord
from rlverdict.collectors.base import Collector, EpisodeRecord
from rlverdict.common.errors import SettingError, missing_extra


class _FineGrained(Collector):
    def __init__(
        self, *place: Any, fine_grained_logging: bool = False, fine_grained_frequency: int = 1
    ) -> None:
        super().__init__(*place)
        if fine_grained_frequency < 1:
            raise SettingError(("fine_grained_frequency",), "should be at least 1.")
        self.every = fine_grained_frequency if fine_grained_logging else 0


class ConsoleCollector(_FineGrained):
    """A line for each episode, with how often each action was taken; copied to `console.log`."""

    def __init__(self, *place: Any, save_to_file: bool = True, **options: Any) -> None:
        super().__init__(*place, **options)
        path = self.directory / "console.log"
        self.log = path.open("a", encoding="utf-8") if save_to_file else None
        self.actions: Counter[int] = Counter()

    def begin_episode(self) -> None:
        self.actions.clear()

    def step(self, record: StepRecord) -> None:
        if self.n_actions is not None:
            if not 0 <= record.action < self.n_actions:
                raise ValueError(f"action {record.action} is outside 0..{self.n_actions - 1}")
            self.actions[int(record.action)] += 1
        if self.every and record.step % self.every == 0:
            self._write(f"  step {record.step}: action {record.action}, reward {record.reward:g}")

    def end_episode(self, record: EpisodeRecord) -> None:
        line = f"episode {record.episode}: return {record.reward:g}, length {record.step}"
        shares = [f"{a}: {n / record.step:.0%}" for a, n in sorted(self.actions.items())]
        self._write(f"{line}, actions {', '.join(shares)}" if shares else line)

    def flush(self) -> None:
        if self.log:
            self.log.flush()

    def end_training(self) -> None:
        if self.log:
            self.log.close()

    def _write(self, line: str) -> None:
        print(line)
        if self.log:
            self.log.write(line + "\n")


class PickleCollector(Collector):
    """Each episode's list of `StepRecord`s, in `pickle_<episode>.pkl`."""

    def begin_episode(self) -> None:
        self.records: list[StepRecord] = []

    def step(self, record: StepRecord) -> None:
        self.records.append(record)

    def end_episode(self, record: EpisodeRecord) -> None:
        (self.directory / f"pickle_{record.episode}.pkl").write_bytes(pickle.dumps(self.records))


class TensorBoardCollector(_FineGrained):
    """Returns and lengths by episode, and the agent's scalars by step."""

    def __init__(self, *place: Any, **options: Any) -> None:
        super().__init__(*place, **options)
        if importlib.util.find_spec("tensorboard") is None:
            raise missing_extra("The tensorboard collector", "tensorboard")
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        # One file that is appended to, so that a resume can cut it back like any other.
        self.writer = RecordWriter((self.directory / "events.out.tfevents.0.rlverdict").open("ab"))
        self.event_type = event_pb2.Event
        self.rewards: list[float] = []

    @property
    def wants_steps(self) -> bool:
        return self.every > 0

    def step(self, record: StepRecord) -> None:
        self.rewards.append(record.reward)

    def end_episode(self, record: EpisodeRecord) -> None:
        for step, reward in enumerate(self.rewards, record.total_steps - record.step):
            if step % self.every == 0:
                self.scalar("Train/FineGrainedReward", reward, step)
        self.rewards.clear()
        self.scalar("Train/EpisodeReward", record.reward, record.episode)
        self.scalar("Train/EpisodeLength", record.step, record.episode)
        self.flush()

    def scalar(self, name: str, value: float, step: int) -> None:
        event = self.event_type(wall_time=time.time(), step=step)
        event.summary.value.add(tag=name, simple_value=value)
        self.writer.write(event.SerializeToString())

    def flush(self) -> None:
        self.writer.flush()

    def end_training(self) -> None:
        self.writer.close()


COLLECTORS: dict[str, type[Collector]] = {
    "console": ConsoleCollector,
    "pickle": PickleCollector,
    "tensorboard": TensorBoardCollector,
}
