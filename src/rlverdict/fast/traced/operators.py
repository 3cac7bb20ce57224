"""Which nodes do the work of each of torch's operators. Any other is called in torch."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rlverdict.fast.traced.graph import Graph
from rlverdict.jit.tensors.formulas import ARITHMETIC, LOGIC

_COMPILED_TYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
_FILLED = {
    *("arange", "eye", "linspace", "scalar_tensor"),
    *(
        form.format(filling)
        for filling in ("zeros", "ones", "full")
        for form in ("{}", "new_{}", "{}_like")
    ),
}
_REDUCTIONS = {
    "sum": "plus",
    "amax": "maximum",
    "max": "maximum",
    "amin": "minimum",
    "min": "minimum",
}
_OF_BOOLEANS = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "not")}
_WIDE = 32  # A narrower layer gives actions.


def are_compiled(tensors: list[Tensor]) -> bool:
    return all(tensor.dtype in _COMPILED_TYPES and tensor.numel() for tensor in tensors)


def lower(graph: Graph, name: str, arguments: list[Any], result: Tensor) -> bool:
    """Adds the nodes that give `result`, and says whether there are such."""
    name = name.removesuffix("_")  # Then `result` is the first argument.
    if name.removeprefix("new_").startswith("empty"):
        pass
    elif name == "linspace" and any(isinstance(end, Tensor) for end in arguments):
        return False
    elif name in _FILLED:
        graph.loop("copy", result, result.clone())
    elif name in ("clone", "_to_copy", "copy", "fill", "zero"):
        source = 0 if name == "zero" else arguments[name in ("copy", "fill")]
        graph.loop("copy", result, source)
    elif name in ("mm", "addmm"):
        arguments = arguments if name == "addmm" else [None, *arguments]
        bias, left, right, *weights = arguments
        is_plain = all(isinstance(weight, int | float) and weight == 1 for weight in weights)
        is_plain &= result.dtype == torch.float32 and result.is_contiguous()
        if not is_plain or result is bias:
            return False
        graph.product(result, left, right, bias)
    elif name in _REDUCTIONS and (result.is_floating_point() or name == "sum"):
        x, axes = arguments[0], arguments[1] if len(arguments) > 2 else None
        kept = [1 if axis in _axes(x, axes) else size for axis, size in enumerate(x.shape)]
        graph.reduce(_REDUCTIONS[name], result.view(kept), "copy", x)
    else:
        return _elementwise(graph, name, arguments, result)
    return True


def _axes(x: Tensor, axes: Any) -> list[int]:
    return [axis % max(x.ndim, 1) for axis in axes] if axes else list(range(x.ndim))


def _is_hidden_layer(graph: Graph, x: Tensor) -> bool:
    """Another tanh may squash actions, whose log-density needs its last digits."""
    return x.shape[-1:] >= (_WIDE,) and graph.array(x).buffer in graph.layer_outputs


def _elementwise(graph: Graph, name: str, arguments: list[Any], result: Tensor) -> bool:
    name = _OF_BOOLEANS.get(name, name) if result.dtype == torch.bool else name
    formula = LOGIC.get(name) or (ARITHMETIC.get(name) if result.is_floating_point() else None)
    if name == "clamp":
        bounds = zip(arguments[1:], (-math.inf, math.inf), strict=False)
        arguments = [arguments[0], *(none if bound is None else bound for bound, none in bounds)]
    if formula is None or len(arguments) != formula.__code__.co_argcount:
        return False
    if not all(isinstance(argument, Tensor | int | float) for argument in arguments):
        return False
    dtype = torch.result_type(*(arguments * 2)[:2]) if result.dtype == torch.bool else result.dtype
    if name == "pow" and not isinstance(arguments[1], Tensor) and arguments[1] in (1, 2):
        name, arguments = "copy" if arguments[1] == 1 else "square", arguments[:1]
    elif name == "tanh" and dtype == torch.float32 and _is_hidden_layer(graph, arguments[0]):
        name = "rational_tanh"
    elif name == "threshold_backward" and arguments[2] == 0:
        name, arguments = "relu_backward", arguments[:2]
    graph.loop(name, result, *arguments, dtype=dtype if dtype.is_floating_point else torch.float64)
    return True


# Operators that are written in simpler ones. Each returns NotImplemented for a rare form.


def _mean(x: Tensor, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dtype is not None or not isinstance(axes, list | None):
        return NotImplemented
    total = x.sum(_axes(x, axes), keepdim)
    return total / (x.numel() // total.numel())


def _var(x: Tensor, axes: Any, correction: float | None, keepdim: bool) -> Tensor:
    total = (x - _mean(x, axes, True)).square().sum(_axes(x, axes), keepdim)
    return total / max(x.numel() // total.numel() - (1 if correction is None else correction), 0)


def _positions(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis]).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _extreme(find: Callable[..., Tensor], only_index: bool) -> Callable[..., Any]:
    def decomposed(x: Tensor, axis: Any = None, keepdim: bool = False) -> Any:
        if not (isinstance(axis, int) and x.ndim and x.is_floating_point()):
            return NotImplemented
        best = find(x, axis, True)
        first = torch.where((x == best) | x.isnan(), _positions(x, axis).float(), math.inf)
        index = first.amin(axis, keepdim).long()
        return index if only_index else (best.view(index.shape), index)

    return decomposed


def _picks_one(x: Tensor, axis: int, index: Tensor) -> bool:
    """Whether `index` names one entry along `axis`, for every place on the other axes."""
    shape = [1 if each == axis % x.ndim else size for each, size in enumerate(x.shape)]
    return x.is_floating_point() and x.ndim > 0 and list(index.shape) == shape


def _gather(x: Tensor, axis: int, index: Tensor, sparse_grad: bool) -> Any:
    if not _picks_one(x, axis, index):
        return NotImplemented
    picked = torch.where(index == _positions(x, axis), x, 0.0).sum(axis, True)
    # Where torch would raise, a NaN ends the run.
    return picked.masked_fill((index < 0) | (index >= x.shape[axis]), math.nan)


def _scatter_add(x: Tensor, axis: int, index: Tensor, source: Tensor) -> Any:
    if not _picks_one(x, axis, index) or source.shape != index.shape:
        return NotImplemented
    return x + torch.where(index == _positions(x, axis), source, 0.0)


def _cat(parts: list[Tensor], axis: int) -> Tensor:
    shape, start = list(parts[0].shape), 0
    shape[axis] = sum(part.shape[axis] for part in parts)
    whole = torch.empty(shape, dtype=reduce(torch.promote_types, (part.dtype for part in parts)))
    for part in parts:
        whole.narrow(axis, start, part.shape[axis]).copy_(part)
        start += part.shape[axis]
    return whole


def _placed(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The backward pass of taking that view."""

    def decomposed(gradient: Tensor, shape: list[int], *place: int) -> Tensor:
        whole = gradient.new_zeros(shape)
        view(whole, *place).copy_(gradient)
        return whole

    return decomposed


def _log_softmax(x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(axis, True)
    return shifted - shifted.exp().sum(axis, True).log()


def _softmax(x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(axis, True)).exp()
    return weights / weights.sum(axis, True)


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = _mean(x, axes, True)
    centred = x - mean
    inverse_deviation = (_mean(centred.square(), axes, True) + epsilon).rsqrt()
    y = centred * inverse_deviation
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean, inverse_deviation


def _layer_norm_backward(gradient: Tensor, x: Tensor, shape: list[int], *saved: Any) -> Any:
    mean, inverse_deviation, weight, _, wanted = saved
    axes, normal = list(range(-len(shape), 0)), (x - mean) * inverse_deviation
    inner = gradient if weight is None else gradient * weight
    inner = inner - _mean(inner, axes, True) - normal * _mean(inner * normal, axes, True)
    of_parameters = [part.reshape(-1, *shape).sum(0) for part in (gradient * normal, gradient)]
    parts = inner * inverse_deviation, *of_parameters
    return tuple(part if is_wanted else None for part, is_wanted in zip(parts, wanted, strict=True))


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    """torch numbers them: none, mean, sum."""
    return losses if reduction == 0 else _mean(losses) if reduction == 1 else losses.sum()


def _huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    error = x - target
    clipped = error.clamp(-delta, delta)
    return _reduced(clipped * (error - clipped / 2), reduction)


def _huber_backward(gradient: Tensor, x: Tensor, target: Tensor, how: int, delta: float) -> Tensor:
    slope = (x - target).clamp(-delta, delta)
    return gradient * slope / (slope.numel() if how == 1 else 1)


def _smooth_l1(huber: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda *given: huber(*given) / given[-1] if given[-1] else NotImplemented


DECOMPOSITIONS: dict[str, Any] = {
    "mean": _mean,
    "var": _var,
    "std": lambda *arguments: _var(*arguments).sqrt(),
    "max": _extreme(torch.amax, only_index=False),
    "min": _extreme(torch.amin, only_index=False),
    "argmax": _extreme(torch.amax, only_index=True),
    "argmin": _extreme(torch.amin, only_index=True),
    "gather": _gather,
    "scatter_add": _scatter_add,
    "cat": _cat,
    "stack": lambda parts, axis: _cat([part.unsqueeze(axis) for part in parts], axis),
    "select_backward": _placed(torch.select),
    "slice_backward": _placed(torch.ops.aten.slice),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda g, y, axis, _: g - y.exp() * g.sum(axis, True),
    "_softmax": _softmax,
    "_softmax_backward_data": lambda g, y, axis, _: y * (g - (g * y).sum(axis, True)),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "mse_loss": lambda x, target, reduction: _reduced((x - target).square(), reduction),
    "mse_loss_backward": lambda g, x, target, how: 2 * _huber_backward(g, x, target, how, math.inf),
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "smooth_l1_loss": _smooth_l1(_huber),
    "smooth_l1_loss_backward": _smooth_l1(_huber_backward),
}
