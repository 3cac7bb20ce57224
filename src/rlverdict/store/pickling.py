"""Pickles of agents, with the parts that belong to a process left out and put back.

They are streamed, since a copy in memory would be as large as a replay buffer.
"""

import pickle
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import IO, Any

import cloudpickle

LeftOut = Sequence[tuple[Hashable, Any]]
"""Objects for which only a name is written."""

_LARGE_TENSOR_BYTES = 1_000_000


class Plain:
    """Loads as `value`. For data with nothing to leave out, where `dump` would ask about each of
    its many numbers."""

    def __init__(self, value: Any) -> None:
        self._data = pickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, left_out: LeftOut, dropped: Mapping[int, set[str]]) -> None:
        super().__init__(file)
        self._names, self._dropped = {id(item): name for name, item in left_out}, dropped
        self._torch = sys.modules.get("torch")

    def persistent_id(self, item: Any) -> Hashable:
        return self._names.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if self._dropped and (names := self._dropped.get(id(item))):
            build, arguments, state, *rest = item.__reduce_ex__(self.proto)
            if isinstance(state, dict):
                state = {name: value for name, value in state.items() if name not in names}
            return build, arguments, state, *rest
        if self._torch and type(item) is self._torch.Tensor and _can_go_as_array(item):
            try:
                return self._torch.from_numpy, (item.numpy(),)  # torch's own way copies it
            except (TypeError, RuntimeError):  # a type that NumPy lacks
                pass
        return super().reducer_override(item)


def _can_go_as_array(tensor: Any) -> bool:
    is_plain = tensor.is_cpu and not (tensor.requires_grad or tensor.is_sparse or vars(tensor))
    return is_plain and tensor.is_contiguous() and tensor.nbytes >= _LARGE_TENSOR_BYTES


def dump(value: Any, file: Any, left_out: LeftOut, dropped: Mapping[int, set[str]] = {}) -> None:
    """`dropped` names attributes that are not written at all, by the `id` of their object."""
    _Pickler(file, left_out, dropped).dump(value)


def load(file: IO[bytes], put_back: Callable[[Any], Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return put_back(name)

    return Unpickler(file).load()


def is_larger(value: Any, left_out: LeftOut, n_bytes: int) -> bool:
    """Whether its pickle is. One that cannot be made is not."""

    class Counter:
        total = 0

        def write(self, data: Any) -> None:
            self.total += memoryview(data).nbytes
            if self.total > n_bytes:
                raise OverflowError

    counter = Counter()
    try:
        dump(value, counter, left_out)
    except Exception:
        return counter.total > n_bytes
    return False
