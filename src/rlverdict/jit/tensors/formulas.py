"""What a loop can compute. Names and arguments are those of torch's operators, where it has one."""

from collections.abc import Callable
from typing import Any

from rlverdict.jit.tensors.values import Value, exp, rational_tanh, where


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def _silu_backward(gradient: Value, x: Value) -> Value:
    sigmoid = _sigmoid(x)
    return gradient * sigmoid * (1 + x * (1 - sigmoid))


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return scale * where(x > 0, x, alpha * (exp(x * input_scale) - 1))


def _elu_backward(
    gradient: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value, x: Value
) -> Value:
    level = where(is_result.differs(0), x + alpha * scale, alpha * scale * exp(x * input_scale))
    return gradient * where(x > 0, scale, input_scale * level)


def _flushed(x: Value, least: float) -> Value:
    """Smaller numbers would soon be denormal, and slow. Beside epsilon they count for nothing."""
    return where(x.call("fabs") < least, 0, x)


def _descend(
    weight: Value, mean: Value, square: Value, gradient: Value, *numbers: Value
) -> tuple[Value, Value, Value]:
    """The step that Adam, RAdam and RMSprop share."""
    scale, share, square_share, rate, root_weight, epsilon = numbers
    gradient = _flushed(scale * gradient, 1e-16)
    mean = _flushed(mean + share * (gradient - mean), 1e-16)
    square = _flushed(square + square_share * (gradient * gradient - square), 1e-35)
    return weight - rate * mean / (root_weight * square.call("sqrt") + epsilon), mean, square


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha: a + alpha * b,
    "sub": lambda a, b, alpha: a - alpha * b,
    "rsub": lambda a, b, alpha: b - alpha * a,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "abs": lambda x: x.call("fabs"),
    "sgn": lambda x: where(x > 0, 1, where(x < 0, -1, x.like(0))),
    "reciprocal": lambda x: 1 / x,
    "pow": lambda a, b: a.call("pow", b),
    "sqrt": lambda x: x.call("sqrt"),
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "exp": exp,
    "log": lambda x: x.call("log"),
    "lerp": lambda a, b, w: where(w < 0.5, a + w * (b - a), b - (b - a) * (1 - w)),
    "minimum": lambda a, b: a.call("minimum", b),
    "maximum": lambda a, b: a.call("maximum", b),
    "clamp": lambda x, low, high: x.call("maximum", low).call("minimum", high),
    "clamp_min": lambda x, low: x.call("maximum", low),
    "clamp_max": lambda x, high: x.call("minimum", high),
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "leaky_relu": lambda x, slope: where(x > 0, x, slope * x),
    "leaky_relu_backward": lambda gradient, x, slope, _: where(x > 0, gradient, slope * gradient),
    "tanh": lambda x: x.call("tanh"),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * y * (1 - y),
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": _silu_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
}
"""For outputs that are floats."""

LOGIC: dict[str, Callable[..., Any]] = {
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda x: x.differs(x),
    "logical_not": lambda x: x.equals(0),
    "logical_and": lambda a, b: a.differs(0) & b.differs(0),
    "logical_or": lambda a, b: a.differs(0) | b.differs(0),
    "where": lambda condition, a, b: where(condition.differs(0), a, b),
    "masked_fill": lambda x, mask, value: where(mask.differs(0), value, x),
}
"""For outputs of any type."""

FORMULAS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    **LOGIC,
    "copy": lambda x: x,
    "plus": lambda a, b: a + b,
    "plus_relu": lambda a, b: ARITHMETIC["relu"](a + b),
    "relu_backward": lambda gradient, x: where(x <= 0, 0, gradient),
    "square": lambda x: x * x,
    "rational_tanh": rational_tanh,
    "descend": _descend,
}
