"""A graph made ready to run: dead nodes dropped, memory shared, and machine code loaded."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlverdict.fast.traced.graph import Graph, TorchCall
from rlverdict.fast.traced.recorder import leaves, mapped
from rlverdict.jit.tensors.machine_code import machine_code
from rlverdict.jit.tensors.nodes import Array, Loop, Node, Product

# The formula that ends a product, the loop that follows it, and the two as one.
_FUSED = {("plus", "relu"): "plus_relu", ("copy", "relu_backward"): "relu_backward"}


class Program:
    def __init__(self, graph: Graph) -> None:
        nodes = _fused(_live(graph.nodes, graph.temporary), graph.temporary)
        self._storages = _shared_storages(graph, nodes)
        self.addresses = np.array([storage.data_ptr() for storage in self._storages], np.uintp)
        runs = [(k, tuple(run)) for k, run in groupby(nodes, lambda n: isinstance(n, TorchCall))]
        self.code = machine_code(tuple(run for is_torch, run in runs if not is_torch))
        functions, table = iter(self.code.functions), self.addresses.ctypes.data
        self.calls: list[Callable[[], None]] = []
        for is_torch, run in runs:
            self.calls += (
                map(self._in_torch, run) if is_torch else [partial(next(functions), table)]
            )
        self.entry = (self.code.addresses or [0])[0], table
        """For a kernel to call, if there are no `torch_operators`."""
        self.torch_operators = [str(n.operator) for n in nodes if isinstance(n, TorchCall)]

    def _in_torch(self, node: Any) -> Callable[[], None]:
        args, kwargs = mapped(Array, self._tensor, node.arguments)
        targets = list(zip(node.positions, map(self._tensor, node.outputs), strict=True))

        def call() -> None:
            results = [x for x in leaves(node.operator(*args, **kwargs)) if isinstance(x, Tensor)]
            for position, target in targets:
                target.copy_(results[position])

        return call

    def _tensor(self, array: Array) -> Tensor:
        blank = torch.empty(0, dtype=getattr(torch, array.dtype))
        return blank.set_(self._storages[array.buffer], array.offset, array.shape, array.strides)


def _live(nodes: Sequence[Node | TorchCall], temporary: set[int]) -> list[Any]:
    kept, read = [], set[int]()
    for node in reversed(nodes):
        written = {array.buffer for array in node.outputs}
        if isinstance(node, TorchCall) or written & read or written - temporary:
            kept.append(node)
            read |= {array.buffer for array in node.inputs}
    return kept[::-1]


def _fused(nodes: list[Any], temporary: set[int]) -> list[Any]:
    """A product does the ReLU that follows it, and saves a pass over its result."""
    uses = Counter(array.buffer for node in nodes for array in node.outputs + node.inputs)
    fused: list[Any] = []
    for node in nodes:
        source = node.inputs[0].buffer if isinstance(node, Loop) else -1
        written: set[int] = set()
        for earlier in reversed(fused) if source in temporary and uses[source] == 2 else ():
            if source in (array.buffer for array in earlier.outputs):
                is_movable = written.isdisjoint(array.buffer for array in earlier.inputs)
                if is_movable and (both := _as_one(earlier, node)):
                    fused.remove(earlier)
                    node = both
                break
            arrays = earlier.outputs + earlier.inputs * isinstance(earlier, TorchCall)
            written |= {array.buffer for array in arrays}
        fused.append(node)
    return fused


def _as_one(product: Any, loop: Any) -> Product | None:
    if not (isinstance(product, Product) and (product.formula, loop.formula) in _FUSED):
        return None
    [result], (first, *rest) = product.outputs, loop.inputs
    rows, panels, width = result.shape
    layout = "float32", (rows, panels * width), (panels * width, 1)
    is_whole = all((a.dtype, a.shape, a.strides) == layout for a in loop.outputs + loop.inputs)
    if not (is_whole and first.offset == result.offset and result.strides[0] == panels * width):
        return None
    output, *further = (
        array._replace(shape=result.shape, strides=result.strides)
        for array in (*loop.outputs, *rest)
    )
    formula = _FUSED[product.formula, loop.formula]
    return product._replace(formula=formula, outputs=(output,), inputs=(*product.inputs, *further))


def _shared_storages(graph: Graph, nodes: list[Any]) -> list[torch.UntypedStorage]:
    """A temporary buffer takes the memory of one that is no longer needed, and is still cached."""
    last_use = {a.buffer: i for i, node in enumerate(nodes) for a in node.outputs + node.inputs}
    storages = [
        torch.UntypedStorage() if i in graph.temporary else s for i, s in enumerate(graph.storages)
    ]
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    placed = set()
    for i, node in enumerate(nodes):
        buffers = [
            b
            for b in dict.fromkeys(a.buffer for a in node.outputs + node.inputs)
            if b in graph.temporary
        ]
        for buffer in buffers:
            if buffer not in placed:
                placed.add(buffer)
                # Never the traced tensor's own memory, which the function may have kept.
                size = graph.storages[buffer].nbytes()
                storages[buffer] = free[size].pop() if free[size] else torch.UntypedStorage(size)
        for buffer in buffers:
            if last_use[buffer] == i:
                free[storages[buffer].nbytes()].append(storages[buffer])
    return storages
