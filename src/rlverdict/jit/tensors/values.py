"""Numbers in code that is being generated, so that a formula can be written as plain arithmetic."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

FLOAT, DOUBLE, INTEGER = ir.FloatType(), ir.DoubleType(), ir.IntType(64)
LANE = ir.IntType(32)


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        operands = [self.raw, self.like(other).raw][:: -1 if is_reflected else 1]
        # a·b + c may be fused. Unlike full fast-math, this keeps NaN and infinity.
        return self.of(getattr(self.builder, name)(*operands, flags=["contract"]))

    return method


def _comparison(sign: str) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        compare = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        return self.of(compare(sign, self.raw, self.like(other).raw))

    return method


class Value:
    """A float or a vector of floats, or the outcome of comparing two."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    def of(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    def like(self, number: Any) -> "Value":
        return number if isinstance(number, Value) else self.of(self.raw.type(float(number)))

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Value":
        return self.of(self.builder.fneg(self.raw))

    def __and__(self, other: "Value") -> "Value":
        return self.of(self.builder.and_(self.raw, other.raw))

    def __or__(self, other: "Value") -> "Value":
        return self.of(self.builder.or_(self.raw, other.raw))

    def call(self, name: str, *others: "Value") -> "Value":
        """One of LLVM's functions of floats, such as `sqrt`."""
        kind, arguments = self.raw.type, [self.raw, *(other.raw for other in others)]
        signature = ir.FunctionType(kind, [kind] * len(arguments))
        function = self.builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
        return self.of(self.builder.call(function, arguments))


def where(condition: Value, if_true: Any, if_false: Any) -> Value:
    """One of the two may be a plain number."""
    model = if_true if isinstance(if_true, Value) else if_false
    chosen = condition.builder.select(
        condition.raw, model.like(if_true).raw, model.like(if_false).raw
    )
    return model.of(chosen)


def clamp(x: Value, low: Any, high: Any) -> Value:
    """A NaN in `x` stays."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def polynomial(x: Value, *coefficients: float) -> Value:
    """The highest power comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    """2ⁿ·eʳ with Cephes' polynomial, since a call to the C library cannot use vectors."""
    if x.raw.type != FLOAT:
        return x.call("exp")
    builder, bounded = x.builder, clamp(x, -87.0, 89.0)
    # Adding 1.5·2²³ rounds to a whole number, which the low bits then hold.
    shifted = bounded * 1.44269504088896341 + 12582912.0
    n = shifted - 12582912.0
    r = bounded - n * 0.693359375 + n * 2.12194440e-4
    series = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1)
    near_one = polynomial(r, *series, 5.0000001201e-1) * (r * r) + r + 1
    bits = builder.shl(builder.bitcast(shifted.raw, LANE), LANE(23))
    scaled = builder.bitcast(builder.add(builder.bitcast(near_one.raw, LANE), bits), FLOAT)
    finite = where(x < -87.0, 0, x.of(scaled))
    return where(x <= 88.7228, finite, x * float("inf"))


def rational_tanh(x: Value) -> Value:
    """Eigen's approximation, which is within 5e-7 and can use vectors."""
    x = clamp(x, -7.90531110763549805, 7.90531110763549805)
    square = x * x
    odd = (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08)
    odd_rest = (1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03)
    even = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
    return x * polynomial(square, *odd, *odd_rest) / polynomial(square, *even)
