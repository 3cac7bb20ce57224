"""Listens to torch while a function runs, and writes its operations into a graph."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.fast.traced.graph import Graph, TorchCall, Untraceable
from rlverdict.fast.traced.operators import DECOMPOSITIONS, are_compiled, lower
from rlverdict.fast.traced.optimizer import record_step
from rlverdict.fast.traced.symbols import Symbol, Symbols, as_draw, is_draw

_TO_PYTHON = (
    "turns a tensor into a Python value, as `if`, float() and NumPy do. Keep it a tensor, and "
    "choose with torch.where"
)
_REFUSED = {
    **dict.fromkeys(["__bool__", "__float__", "__int__", "__index__", "__contains__"], _TO_PYTHON),
    **dict.fromkeys(["tolist", "numpy", "__array__", "__dlpack__", "apply_"], _TO_PYTHON),
    **dict.fromkeys(["__repr__", "__format__"], "prints a tensor. Use self.log(name, tensor)"),
    "backward": "calls backward(). Use self.optimizer.step(loss, learning_rate)",
}
_FROM_LISTS = {"tensor", "as_tensor", "new_tensor", "new", "asarray"}
_TO_TORCH = {*_FROM_LISTS, "to", "float", "double", "long"}
_OTHERWISE_IN_NUMPY = {"std", "var", "repeat", "transpose", "sort", "view"}
_VALUE_SHAPED = (
    "makes a tensor whose shape depends on values, as indexing by a mask does. Multiply by the "
    "mask, or use torch.where"
)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def mapped(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to each `kind` within its lists, tuples and dicts."""
    if isinstance(value, kind):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(kind, function, part) for part in value)
    if type(value) is dict:
        return {key: mapped(kind, function, part) for key, part in value.items()}
    return value


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _draws(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _lists_tensors(values: Iterable[Any]) -> bool:
    """torch reads such a list as numbers, without any operator."""
    return bool(_tensors([x for x in values if isinstance(x, list | tuple)]))


class Recorder(TorchDispatchMode):
    """Sees each operator, those of the backward pass included."""

    def __init__(self, graph: Graph, refuse: Callable[[str], Untraceable]) -> None:
        super().__init__()
        self.graph, self.refuse = graph, refuse
        self.read_only: set[int] = set()
        """Buffers that stand for a Python number, or for a NumPy array's memory."""
        self.is_paused, self._depth = False, 0
        self._random_state = torch.get_rng_state()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its own compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_paused:
            return func(*args, **kwargs or {})
        watcher = sys.gettrace()
        sys.settrace(None)  # The guards need not hear of these calls, which are most of all.
        try:
            return self._record(func, args, kwargs or {})
        finally:
            sys.settrace(watcher)

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        graph, schema = self.graph, func._schema
        name = schema.name.removeprefix("aten::")
        if name == "lift_fresh":  # Made from a list or an array, so each call starts from a copy.
            copy = self._record(torch.ops.aten.clone.default, args, {})
            if not args[0].untyped_storage().resizable():
                self.read_only.add(graph.array(copy).buffer)
            return copy
        given, tensors = dict(zip(schema.arguments, args, strict=False)), _tensors((args, kwargs))
        arguments = [
            given[each] if each in given else kwargs.get(each.name, each.default_value)
            for each in schema.arguments
        ]
        self._check(func, name, arguments)
        inputs = tuple(map(graph.array, tensors))  # before it can write to them
        has_code = are_compiled(tensors) and not any(each.is_out for each in schema.arguments)
        if has_code and name in DECOMPOSITIONS:
            self._depth += 1
            with self:
                result = mapped(Tensor, Tensor.contiguous, DECOMPOSITIONS[name](*arguments))
            self._depth -= 1
            if name == "native_layer_norm":
                graph.layer_outputs.add(graph.array(result[0]).buffer)
            if result is not NotImplemented:
                return result
        if self._depth:  # Within a decomposition, torch no longer splits its composite operators.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        call = mapped(Tensor, graph.array, (args, kwargs))
        result = self._drawn(func, args, kwargs) if _draws(func) else func(*args, **kwargs)
        results = _tensors(result)
        new = tuple(i for i, tensor in enumerate(results) if not graph.knows(tensor))
        is_view = not (new or schema.is_mutable) and (results or not tensors)
        if is_view or torch.Tag.inplace_view in func.tags:
            return result
        outputs = tuple(graph.array(graph.computed(results[i])) for i in new)
        has_code &= isinstance(result, Tensor) and are_compiled(results)
        if not (has_code and lower(graph, name, arguments, result)):
            graph.nodes.append(TorchCall(func, call, outputs, inputs, new))
        return result

    def _drawn(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Only the draw would be repeated, and not the seeding before it."""
        has_own = any(isinstance(leaf, torch.Generator) for leaf in leaves((args, kwargs)))
        if has_own or not torch.equal(torch.get_rng_state(), self._random_state):
            raise self.refuse(
                "seeds torch, or draws from a generator of its own. Draw fixed numbers once, in "
                "__init__, and others from torch's generator or self.training_rng"
            )
        result = func(*args, **kwargs)
        self._random_state = torch.get_rng_state()
        return result

    def _check(self, func: Any, name: str, arguments: list[Any]) -> None:
        if torch.Tag.data_dependent_output in func.tags:
            raise self.refuse(_TO_PYTHON)
        if name == "index":
            is_value_shaped = any(
                x.dtype in (torch.bool, torch.uint8) for x in _tensors(arguments[1])
            )
        else:
            is_value_shaped = torch.Tag.dynamic_output_shape in func.tags
        if is_value_shaped or name in ("resize_", "set_"):
            raise self.refuse(_VALUE_SHAPED)
        for declared, argument in zip(func._schema.arguments, arguments, strict=True):
            is_written = declared.alias_info is not None and declared.alias_info.is_write
            for tensor in _tensors(argument) if is_written else ():
                if self.graph.array(tensor).buffer in self.read_only:
                    raise self.refuse(
                        "changes in place a number or an array that came from outside torch. "
                        "Write x = x + y"
                    )


class PythonCalls(TorchFunctionMode):
    """Sees the calls that Python makes, some of which reach no operator."""

    def __init__(self, recorder: Recorder, symbols: Symbols) -> None:
        super().__init__()
        self.recorder, self.symbols = recorder, symbols
        self.steps: list[tuple[Optimizer, Tensor, Tensor]] = []
        """Each optimiser's step, with its loss and its gradient's norm."""
        self.is_inside_torch = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_inside_torch = True
        try:
            name, given = getattr(func, "__name__", ""), _tensors((args, kwargs))
            are_draws = bool(given) and all(map(is_draw, given))
            if are_draws and name in _OTHERWISE_IN_NUMPY:
                raise self.recorder.refuse(
                    f"calls {name}() on NumPy's draws, which means something else in torch. "
                    "Apply it to torch.as_tensor(draws)"
                )
            result = self._call(func, name, args, kwargs or {})
            if are_draws and name in _TO_TORCH:
                return result.detach() if is_draw(result) else result
            return mapped(Tensor, as_draw, result) if are_draws else result
        finally:
            self.is_inside_torch = False

    def _call(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        if name in _REFUSED:
            raise recorder.refuse(_REFUSED[name])
        if name == "__set__" and func.__self__.__name__ != "requires_grad":
            raise recorder.refuse(f"replaces a tensor's {func.__self__.__name__}. Use copy_()")
        if name in _FROM_LISTS and _lists_tensors((*args, *kwargs.values())):
            raise recorder.refuse("makes a tensor from a list of tensors. Use torch.stack")
        if name in ("__getitem__", "__setitem__"):
            # torch takes an outer list of index arrays as it takes a tuple.
            is_by_axis = isinstance(args[1], tuple) or all(x.ndim for x in _tensors(args[1]))
            axes = args[1] if is_by_axis and isinstance(args[1], list | tuple) else [args[1]]
            if _lists_tensors(axes):
                raise recorder.refuse("indexes by a list of tensors. Use torch.stack")
        elif name == "tensor_split" and len(_tensors((args, kwargs))) > 1:
            raise recorder.refuse(_VALUE_SHAPED)
        if name == "item":  # It stays a tensor, which does for arithmetic and for logging.
            number = args[0].detach().reshape(()).clone()
            recorder.read_only.add(recorder.graph.array(number).buffer)
            return number
        if name == "one_hot" and (count := (*args, kwargs.get("num_classes", -1))[1]) > 0:
            # torch's own reads the largest index to check it, where scatter checks as it goes.
            return args[0].new_zeros(*args[0].shape, count).scatter(-1, args[0].unsqueeze(-1), 1)
        if func is Optimizer.step:
            optimizer, loss, learning_rate = args
            if type(optimizer) is not Optimizer:
                raise recorder.refuse("steps by a subclass of Optimizer")
            norm = record_step(recorder, optimizer, loss, self.symbols.tensor(learning_rate))
            self.steps.append((optimizer, loss, norm))
            return None
        if any(isinstance(leaf, Symbol) for leaf in leaves((args, kwargs))):
            args, kwargs = self.symbols.arguments(name, args, kwargs)
            args, kwargs = mapped(Symbol, Symbol.fixed, (args, kwargs))
        return func(*args, **kwargs)
