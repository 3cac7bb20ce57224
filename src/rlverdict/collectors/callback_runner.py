"""Tells callbacks about the episodes in a history, each one once."""

from rlverdict.collectors.callbacks import Callback, CallbackRecord


class CallbackRunner:
    """Saved in checkpoints, with its callbacks and its place in the history."""

    def __init__(self) -> None:
        self.callbacks: dict[str, Callback] = {}
        self._episodes_begun = 0

    def adopt(self, wanted: dict[str, Callback], record: CallbackRecord) -> None:
        """Go on with the saved callbacks that are still wanted, and begin the new ones."""
        saved = self.callbacks
        self.callbacks = {name: saved.get(name, callback) for name, callback in wanted.items()}
        for name, callback in self.callbacks.items():
            if name not in saved:
                callback.begin(record)

    def begin_episode(self, record: CallbackRecord) -> None:
        if self._episodes_begun <= record.episode:
            self._episodes_begun = record.episode + 1
            for callback in self.callbacks.values():
                callback.episode_begin(record)

    def end_episodes(self, record: CallbackRecord) -> None:
        history = record.agent.history
        while record.episode < history.episodes and not record.wants_stop:
            self.begin_episode(record)
            record.reward = history.returns[record.episode]
            record.steps = history.lengths[record.episode]
            losses = [v[-1] for name, (_, v) in history.scalars.items() if name.endswith("loss")]
            record.loss = sum(losses) if losses else None
            for callback in self.callbacks.values():
                callback.episode_end(record)
            record.episode += 1

    def end(self, record: CallbackRecord) -> None:
        for callback in self.callbacks.values():
            callback.end(record)
