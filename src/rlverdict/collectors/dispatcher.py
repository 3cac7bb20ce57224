"""Relays what is new in a history to the collectors, in the order in which they are listed."""

from collections.abc import Sequence
from contextlib import ExitStack

from rlverdict.agents.history import History
from rlverdict.collectors.base import Collector, EpisodeRecord


class Dispatcher:
    def __init__(self, collectors: Sequence[Collector], history: History) -> None:
        self.collectors = collectors
        self.history = history
        self._step_collectors = [collector for collector in collectors if collector.wants_steps]
        self._episodes_relayed = history.episodes
        self._scalars_relayed = {name: len(steps) for name, (steps, _) in history.scalars.items()}
        history.step_records = [] if self._step_collectors else None

    def pre_training(self) -> None:
        for collector in self.collectors:
            collector.pre_training()

    def relay(self) -> None:
        history = self.history
        for offset, episode in enumerate(range(self._episodes_relayed, history.episodes)):
            for collector in self.collectors:
                collector.begin_episode()
            for step in history.step_records[offset] if history.step_records else ():
                for collector in self._step_collectors:
                    collector.step(step)
            totals = history.lengths[episode], history.returns[episode], history.end_steps[episode]
            for collector in self.collectors:
                collector.end_episode(EpisodeRecord(episode, *totals))
        self._episodes_relayed = history.episodes
        if history.step_records:
            history.step_records.clear()
        for name, (steps, values) in history.scalars.items():
            for index in range(self._scalars_relayed.get(name, 0), len(steps)):
                for collector in self.collectors:
                    collector.scalar(name, values[index], steps[index])
            self._scalars_relayed[name] = len(steps)

    def flush(self) -> None:
        for collector in self.collectors:
            collector.flush()

    def end_training(self) -> None:
        """Every collector gets to close its files, even if an earlier one raises."""
        with ExitStack() as stack:
            for collector in reversed(self.collectors):
                stack.callback(collector.end_training)
