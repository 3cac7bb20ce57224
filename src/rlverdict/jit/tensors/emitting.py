"""LLVM's code for nodes. Every size is a constant in it, and every address an argument."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from llvmlite import ir

from rlverdict.jit.tensors.formulas import FORMULAS
from rlverdict.jit.tensors.indexing import Pointers, as_vector, counting, element, shuffle
from rlverdict.jit.tensors.nodes import Array, Loop, Node, Product
from rlverdict.jit.tensors.products import emit_product
from rlverdict.jit.tensors.values import DOUBLE, FLOAT, INTEGER, Value

_BYTE = ir.IntType(8)
_TYPES = {"float32": FLOAT, "float64": DOUBLE, "int64": INTEGER, "bool": _BYTE}
_POINTER = _BYTE.as_pointer()


def module_of(functions: Sequence[Sequence[Node]]) -> ir.Module:
    """`run_<i>(addresses)` does the i-th list of nodes, given the address of every buffer."""
    module = ir.Module()
    kernels: dict[Node, ir.Function] = {}
    for i, nodes in enumerate(functions):
        builder = _function(module, f"run_{i}", [_POINTER.as_pointer()])
        for node in nodes:
            arrays = list(dict.fromkeys(node.outputs + node.inputs))
            # Nodes that differ only in where their arrays lie share their code.
            own = {array: array._replace(buffer=k, offset=0) for k, array in enumerate(arrays)}
            outputs, inputs = (tuple(own[a] for a in part) for part in (node.outputs, node.inputs))
            general = node._replace(outputs=outputs, inputs=inputs)  # type: ignore[arg-type]
            if general not in kernels:
                kernels[general] = _kernel(module, general, list(own.values()))
            builder.call(kernels[general], [_start(builder, array) for array in arrays])
        builder.ret_void()
    return module


def _function(module: ir.Module, name: str, arguments: list[Any]) -> ir.IRBuilder:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block())


def _start(builder: Any, array: Array) -> Any:
    buffer = builder.load(builder.gep(builder.function.args[0], [INTEGER(array.buffer)]))
    typed = builder.bitcast(buffer, _TYPES[array.dtype].as_pointer())
    return builder.gep(typed, [INTEGER(array.offset)])


def _kernel(module: ir.Module, node: Node, arrays: list[Array]) -> ir.Function:
    types = [_TYPES[array.dtype].as_pointer() for array in arrays]
    builder = _function(module, module.get_unique_name(f"kernel_{node.formula}"), types)
    function = builder.function
    function.linkage = "internal"
    function.attributes.add("noinline")
    for argument in function.args:
        argument.add_attribute("noalias")
    pointers = dict(zip(arrays, function.args, strict=True))
    if isinstance(node, Product):
        emit_product(builder, node, pointers)
    else:
        _loop(builder, node, pointers)
    builder.ret_void()
    return function


def _axes(node: Loop) -> list[tuple[int, tuple[int, ...]]]:
    """Each axis's length, and its stride in each array. The innermost is last, and neighbours
    that every array walks evenly are merged."""
    arrays = node.outputs + node.inputs
    strides = zip(*(array.strides for array in arrays), strict=True)
    axes = [axis for axis in zip(arrays[0].shape, strides, strict=True) if axis[0] > 1]
    leader = len(node.outputs) if node.reduction else 0
    axes.sort(key=lambda axis: (axis[1][leader] == 0, axis[1][leader]), reverse=True)
    merged: list[tuple[int, tuple[int, ...]]] = []
    for length, steps in axes:
        if merged and merged[-1][1] == tuple(length * step for step in steps):
            length *= merged.pop()[0]
        merged.append((length, steps))
    return merged


def _loop(builder: Any, node: Loop, pointers: Pointers) -> None:
    arrays, axes = node.outputs + node.inputs, _axes(node)
    is_copy = node.formula == "copy" and not node.reduction
    across = [axis for axis in axes[:-1] if axis[0] >= 8 and axis[1][1] == 1]
    is_of_floats = all(array.dtype == "float32" for array in arrays)
    if is_copy and is_of_floats and across and axes[-1][0] >= 8 and axes[-1][1][0] == 1:
        axes.remove(across[0])
        target, source = (pointers[array] for array in arrays)
        _transpose(builder, target, source, [*axes[:-1], across[0], axes[-1]])
        return
    with ExitStack() as stack:
        indices = [stack.enter_context(counting(builder, length)) for length, _ in axes]
        places = [
            element(builder, pointers[array], indices, [steps[k] for _, steps in axes])
            for k, array in enumerate(arrays)
        ]
        targets, sources = places[: len(node.outputs)], places[len(node.outputs) :]
        loaded = [_converted(builder, builder.load(at), _TYPES[node.dtype]) for at in sources]
        results = FORMULAS[node.formula](*(Value(builder, raw) for raw in loaded))
        for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
            if node.reduction:
                so_far = _converted(builder, builder.load(target), _TYPES[node.dtype])
                result = FORMULAS[node.reduction](Value(builder, so_far), result)
                if node.reduction == "plus":  # in any fixed order, which lets it use vectors
                    result.raw.flags.append("reassoc")
            builder.store(_converted(builder, result.raw, target.type.pointee), target)


def _converted(builder: Any, raw: Any, kind: Any) -> Any:
    if raw.type == kind:
        return raw
    is_whole, to_whole = isinstance(raw.type, ir.IntType), isinstance(kind, ir.IntType)
    if kind == _BYTE and raw.type != ir.IntType(1):
        compare = builder.icmp_signed if is_whole else builder.fcmp_unordered
        return builder.zext(compare("!=", raw, raw.type(0)), kind)
    if is_whole:
        to_float = builder.sitofp if raw.type == INTEGER else builder.uitofp
        return (builder.zext if to_whole else to_float)(raw, kind)
    if to_whole:
        return builder.fptosi(raw, kind)
    return (builder.fpext if kind == DOUBLE else builder.fptrunc)(raw, kind)


def _transpose(builder: Any, target: Any, source: Any, axes: list[Any]) -> None:
    """In tiles of 8 × 8. The source runs along the second-last axis, the target along the last."""
    with ExitStack() as stack:
        indices = [stack.enter_context(counting(builder, length)) for length, _ in axes[:-2]]
        for length, _ in axes[-2:]:  # The last tile may overlap the one before.
            index, last = stack.enter_context(counting(builder, length, 8)), INTEGER(length - 8)
            indices.append(builder.select(builder.icmp_signed("<", index, last), index, last))
        target = element(builder, target, indices, [steps[0] for _, steps in axes])
        source = element(builder, source, indices, [steps[1] for _, steps in axes])
        places = [element(builder, source, [i], [axes[-1][1][1]]) for i in range(8)]
        rows = [builder.load(as_vector(builder, place, 8), align=4) for place in places]
        for bit in (4, 2, 1):  # Swap that bit of the row's index with the same of the column's.
            low = [j + 8 - bit if j & bit else j for j in range(8)]
            high = [j + 8 if j & bit else j + bit for j in range(8)]
            rows = [
                shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(8)
            ]
        for i, row in enumerate(rows):
            place = element(builder, target, [i], [axes[-2][1][0]])
            builder.store(row, as_vector(builder, place, 8), align=4)
