"""A TensorBoard-style writer of the user's, fed as a collector."""

import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from rlverdict.collectors.base import Collector, EpisodeRecord
from rlverdict.config.environment import Component

_SECONDS_BETWEEN_LINES = 3


class WriterCollector(Collector):
    def __init__(
        self,
        *place: Any,
        make_writer: Callable[..., Any],
        writer_kwargs: dict[str, Any],
        hyperparameters: str,
        request: str,
    ) -> None:
        """`request` is new for each `set_writer`, so no stored run passes for having fed it."""
        super().__init__(*place)
        self.make_writer, self.writer_kwargs = make_writer, writer_kwargs
        self.hyperparameters = hyperparameters
        self._writer: Any = None

    @property
    def writer(self) -> Any:
        """Made on first use, and so only in the worker."""
        if self._writer is None:
            self._writer = self.make_writer(**self.writer_kwargs)
            if hasattr(self._writer, "add_text"):
                self._writer.add_text("Hyperparameters", self.hyperparameters)
        return self._writer

    def end_episode(self, record: EpisodeRecord) -> None:
        self.writer.add_scalar("episode_rewards", record.reward, record.episode)

    def scalar(self, name: str, value: float, step: int) -> None:
        self.writer.add_scalar(name, value, step)

    def end_training(self) -> None:
        if hasattr(self._writer, "close"):
            self._writer.close()


class ConsoleWriter:
    """The `"default"` writer: the latest values, every few seconds and at the end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.latest: dict[str, float] = {}
        self.last_line = time.monotonic()

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self.latest[tag] = value
        if time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.close()

    def close(self) -> None:
        self.last_line = time.monotonic()
        print(f"[{self.name}]", " | ".join(f"{tag} = {v:.4g}" for tag, v in self.latest.items()))


def collector(
    make_writer: Callable[..., Any],
    writer_kwargs: Mapping[str, Any] | None,
    init_kwargs: Mapping[str, Any],
) -> Component:
    rows = [f"| {name} | {value} |" for name, value in init_kwargs.items()]
    params = {
        "make_writer": make_writer,
        "writer_kwargs": dict(writer_kwargs or {}),
        "hyperparameters": "\n".join(["| Parameter | Value |", "|---|---|", *rows]),
        "request": uuid.uuid4().hex,
    }
    return Component(constructor=WriterCollector, params=params)
