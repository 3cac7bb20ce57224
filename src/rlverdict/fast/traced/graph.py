"""The operations of one traced call, and the memory that they read and write."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlverdict.jit.tensors.nodes import TILE_WIDTH, Array, Loop, Node, Product

_NEUTRAL = {"plus": 0.0, "maximum": -torch.inf, "minimum": torch.inf}
_FITS_FIRST_CACHE = 8192  # floats
_MOSTLY_ZEROS = ("relu", "relu_backward")
_FEWEST_PANELS = 8  # Fewer would not repay the search for zeros.
_MOST_TERMS = 1024  # Those that are not zero are copied to the stack.


class Untraceable(Exception):
    """Its text is what the code does that cannot be repeated, and then the cure."""

    line: str | None = None

    @property
    def message(self) -> str:
        return f"{self.line or 'the gradient step'} {self}"


class TorchCall(NamedTuple):
    """An operator that has no generated code. In `arguments`, an `Array` stands for a tensor."""

    operator: Callable[..., Any]
    arguments: tuple[Any, dict[str, Any]]
    outputs: tuple[Array, ...]
    inputs: tuple[Array, ...]
    """It may write to these too."""
    positions: tuple[int, ...]
    """Of the `outputs` among all that it returns."""


class Graph:
    """A buffer is a tensor's storage, so views need no node and writes in place need no care."""

    def __init__(self) -> None:
        self.nodes: list[Node | TorchCall] = []
        self.storages: list[torch.UntypedStorage] = []
        self.temporary: set[int] = set()
        """The buffers that every call computes anew."""
        self.layer_outputs: set[int] = set()
        """The buffers that hold the result of a matrix product or of a LayerNorm."""
        self._numbers: dict[int, int] = {}
        self._sparse: set[int] = set()
        self._as_found: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor.untyped_storage()) in self._numbers

    def array(self, tensor: Tensor) -> Array:
        """A tensor that is new here lives on between calls, as a weight does."""
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_complex():
            raise Untraceable("uses a tensor that is sparse, complex or not on the CPU")
        storage = tensor.untyped_storage()
        if id(storage) not in self._numbers:
            self._as_found.append((storage, storage.clone()))
        dtype = str(tensor.dtype).removeprefix("torch.")
        layout = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return Array(self._number(storage), dtype, *layout)

    def computed(self, tensor: Tensor) -> Tensor:
        """Declares the result of an operation."""
        if not self.knows(tensor):
            self.temporary.add(self._number(tensor.untyped_storage()))
        return tensor

    def new(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.computed(torch.zeros(shape, dtype=dtype))

    def restore(self) -> None:
        """Undoes what tracing did to weights and to other lasting tensors."""
        for storage, copy in self._as_found:
            if _differ(storage, copy):
                storage.copy_(copy)
        self._as_found.clear()

    def has_other_constants(self, other: "Graph") -> bool:
        """Whether it does what `other` does, but on other numbers."""
        outlines = ([node.outputs + node.inputs for node in each.nodes] for each in (self, other))
        pairs = enumerate(zip(self.storages, other.storages, strict=False))
        is_alike = next(outlines) == next(outlines)
        return is_alike and any(_differ(*pair) for i, pair in pairs if i not in self.temporary)

    def loop(
        self,
        formula: str,
        outputs: Tensor | Sequence[Tensor],
        *inputs: Tensor | float,
        dtype: torch.dtype | None = None,
        reduction: str | None = None,
    ) -> None:
        """A number among the inputs is kept in memory, so that the code does not depend on it."""
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        dtype = dtype or outputs[0].dtype
        tensors = [x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype) for x in inputs]
        arrays = [self.array(x) for x in torch.broadcast_tensors(*outputs, *tensors)]
        parts = tuple(arrays[: len(outputs)]), tuple(arrays[len(outputs) :])
        self.nodes.append(Loop(formula, *parts, str(dtype).removeprefix("torch."), reduction))
        if formula in _MOSTLY_ZEROS:
            self._sparse.add(arrays[0].buffer)

    def reduce(self, reduction: str, output: Tensor, formula: str, *inputs: Tensor) -> None:
        """Over the axes on which `output` has length 1."""
        self.loop("copy", output, _NEUTRAL[reduction])
        dtype = output.dtype if output.is_floating_point() else torch.float64
        self.loop(formula, output, *inputs, dtype=dtype, reduction=reduction)

    def contiguous(self, tensor: Tensor) -> Tensor:
        if tensor.is_contiguous():
            return tensor
        copy = self.new(*tensor.shape, dtype=tensor.dtype)
        self.loop("copy", copy, tensor)
        return copy

    def product(self, output: Tensor, left: Tensor, right: Tensor, bias: Tensor | None) -> None:
        """output = left @ right + bias, for float32 and a contiguous output."""
        m, n = output.shape
        self.layer_outputs.add(self.array(output).buffer)
        has_dots = left.stride(1) == 1 and right.stride(0) == 1
        if n < min(m, TILE_WIDTH) and left.stride(0) == 1 and bias is None:
            transposed = output.t() if n == 1 else self.new(n, m)
            self.product(transposed, right.t(), left.t(), None)
            if n > 1:
                self.loop("copy", output, transposed.t())
        elif has_dots and (n < 8 or m < 4) and left.shape[1] >= 8:
            self.loop("copy", output, 0.0 if bias is None else bias)
            self.loop("mul", output[..., None], left[:, None], right.t(), reduction="plus")
        else:
            further = [] if bias is None else [self._row(bias, m, n)]
            for start, end, width in _panel_ranges(n, TILE_WIDTH * (4 if m < 3 else 1)):
                matrices = (x[:, start:end] for x in (output, right, *further))
                self._panels(left, *(x.unflatten(1, (-1, width)) for x in matrices))

    def _row(self, bias: Tensor, m: int, n: int) -> Tensor:
        return self.contiguous(bias.expand(*bias.shape[:-1], n)).expand(m, n)

    def _panels(self, left: Tensor, output: Tensor, right: Tensor, *further: Tensor) -> None:
        is_sparse = self.array(left).buffer in self._sparse
        skips_zeros = is_sparse and right.shape[1] >= _FEWEST_PANELS and len(right) <= _MOST_TERMS
        is_large = len(right) * right.stride(0) > _FITS_FIRST_CACHE and len(left) > 12
        if (is_large and not skips_zeros) or (right.stride(2) != 1 and right.shape[2] > 1):
            right = self.contiguous(right.transpose(0, 1)).transpose(0, 1)
        inputs = tuple(map(self.array, (left, right, *further)))
        formula = "plus" if further else "copy"
        self.nodes.append(Product(formula, (self.array(output),), inputs, skips_zeros))

    def _number(self, storage: torch.UntypedStorage) -> int:
        if id(storage) not in self._numbers:
            self._numbers[id(storage)] = len(self.storages)
            self.storages.append(storage)
        return self._numbers[id(storage)]


def _differ(*storages: torch.UntypedStorage) -> bool:
    first, second = (torch.empty(0, dtype=torch.uint8).set_(storage) for storage in storages)
    return not torch.equal(first, second)


def _panel_ranges(n: int, widest: int) -> Iterator[tuple[int, int, int]]:
    """Only a power of two makes good vectors, so the last panel may overlap the one before."""
    width = min(widest, 1 << n.bit_length() - 1)
    yield 0, n - n % width, width
    if n % width:
        last = 1 << (n % width - 1).bit_length()
        yield n - last, n, last
