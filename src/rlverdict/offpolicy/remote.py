"""Filling a slice on a machine that cannot see the files."""

import io
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlverdict.engine.jobs.messages import Channel
from rlverdict.engine.launchers.base import RemoteTask
from rlverdict.offpolicy.slices import Array, Index, SliceFile, blank
from rlverdict.offpolicy.work import Ending, Work
from rlverdict.store.inputs.values import Project


class RemoteWork(RemoteTask):
    """A run's experience goes once to each machine, however many configurations learn from it."""

    def __init__(self, work: Work, dotted_names: Iterable[str]) -> None:
        self.dotted_names, self._target = dotted_names, work.target.slices("r+")[work.index]
        self.shared_files = shared_files = {}
        inputs: list[Array | str] = []
        for file, index in work.inputs:
            if index == work.index:
                inputs.append(np.array(file.slices()[index]))
            else:
                name = f"{file.records()['key'][index].decode()}.npy"
                shared_files[name] = partial(_as_npy, file, index)
                inputs.append(name)
        project = work.group.project.sending(dotted_names)
        self.function = partial(
            _perform, work, project, self._target.shape, self._target.dtype, inputs
        )

    def end(self, result: tuple[Ending, Array]) -> Ending:
        ending, self._target[...] = result
        return ending


def _as_npy(file: SliceFile, index: Index) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, file.slices()[index])
    return buffer.getvalue()


def _perform(
    work: Work,
    project: Project,
    shape: Index,
    dtype: Any,
    inputs: Sequence[Array | str],
    channel: Channel,
    folder: Path,
    shared_files: Mapping[str, Path],
) -> tuple[Ending, Array]:
    target = np.zeros(shape, dtype)
    blank(target)
    arrays = (np.load(shared_files[i], mmap_mode="r") if isinstance(i, str) else i for i in inputs)
    return work.perform(channel, lambda: [target, *arrays], project), target
