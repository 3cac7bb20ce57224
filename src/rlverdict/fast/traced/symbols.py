"""Numbers and random draws that differ from call to call, such as the count of steps.

While it is traced, a function sees stand-ins for them. Python computes them anew before each call.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlverdict.agents.budget import Budget
from rlverdict.fast.traced.graph import Untraceable

Compute = Callable[[Any], Any]
"""From the agent to the present value."""

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max")
# Where torch takes a tensor as it takes a number.
_TAKE_TENSORS = {*_ARITHMETIC, *_COMPARISONS, "div", "rsub", "rdiv", "rpow", "lerp", "where"}


class Symbol:
    """A number that remembers how it was computed. To branch on it, or to hand it to code that
    needs a real number, limits the trace to the calls in which it has the same value."""

    def __init__(self, symbols: "Symbols", compute: Compute) -> None:
        self.symbols, self.compute = symbols, compute
        self.value = compute(symbols.original)

    def fixed(self) -> Any:
        self.symbols.conditions.append((self.compute, self.value))
        return self.value

    def apply(self, function: Callable[..., Any], *others: Any) -> Any:
        first = self.compute
        if not others:
            return Symbol(self.symbols, lambda agent: function(first(agent)))
        [other] = others
        if isinstance(other, Symbol):
            second = other.compute
            return Symbol(self.symbols, lambda agent: function(first(agent), second(agent)))
        if isinstance(other, int | float | np.number):
            return Symbol(self.symbols, lambda agent: function(first(agent), other))
        return function(
            self.symbols.tensor(self) if torch.is_tensor(other) else self.fixed(), other
        )

    def __bool__(self) -> bool:
        return self.apply(bool).fixed()

    def __float__(self) -> float:
        return float(self.fixed())

    def __int__(self) -> int:
        return self.apply(int).fixed()

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec)

    def __array__(self, *_: Any, **__: Any) -> Any:
        return np.asarray(self.fixed())

    def __neg__(self) -> Any:
        return self.apply(operator.neg)

    def __abs__(self) -> Any:
        return self.apply(abs)

    def __round__(self, *digits: int) -> Any:
        return self.apply(round, *digits)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, float)` answers as it would for the number."""
        return type(self.value)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Its presence lets torch pass a symbol on to `PythonCalls`."""
        return NotImplemented


def _method(name: str, is_reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    function = getattr(operator, name)
    applied = (lambda a, b: function(b, a)) if is_reflected else function
    return lambda self, other: self.apply(applied, other)


for _name in _ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", _method(_name, is_reflected=True))
for _name in _ARITHMETIC + _COMPARISONS:
    setattr(Symbol, f"__{_name}__", _method(_name))


class Symbols:
    """What one trace has learnt from its stand-ins."""

    def __init__(self, agent: Any, new_input: Callable[[Any], Tensor]) -> None:
        self.original = object.__new__(type(agent))
        """The agent without stand-ins."""
        vars(self.original).update(vars(agent))
        self.conditions: list[tuple[Compute, Any]] = []
        self.inputs: list[tuple[Compute, Tensor]] = []
        """In the order in which they must be computed, since some draw from the generator."""
        self.logged: list[tuple[str, Any]] = []
        self.has_drawn = False
        self._new_input = new_input

    def tensor(self, number: Any) -> Tensor:
        if isinstance(number, Symbol):
            if not isinstance(number.value, float):  # 2 ** -k is an int only while k is 0
                number.apply(type).fixed()
            return self.input(number.compute, number.value)
        return number if isinstance(number, Tensor) else self._new_input(number)

    def input(self, compute: Compute, example: Any) -> Tensor:
        self.inputs.append((compute, self._new_input(example)))
        return self.inputs[-1][1]

    def arguments(self, name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Those of torch's function `name`, with tensors for the symbols where it allows that."""
        name = name.strip("_")
        if name in _CLAMPS:  # It takes two numbers or two tensors.
            bounds = {key: x if x is None else self.tensor(x) for key, x in kwargs.items()}
            return [x if x is None else self.tensor(x) for x in args], bounds
        if name in _TAKE_TENSORS or name[1:] in _ARITHMETIC:
            return [self.tensor(x) if isinstance(x, Symbol) else x for x in args], kwargs
        return args, kwargs

    def _log(self, name: str, value: Any) -> None:
        self.logged.append((name, self.tensor(value).detach().clone()))

    @contextmanager
    def standing_in(self, agent: Any) -> Iterator[dict[str, Any]]:
        """For its float attributes, its counts, its generator and its `log`."""
        own = vars(agent)
        names = [name for name, value in own.items() if type(value) is float or name == "n_updates"]
        stand_ins: dict[str, Any] = {
            **{name: Symbol(self, operator.attrgetter(name)) for name in names},
            "history": _History(self),
            "training_rng": _Generator(self),
            "log": self._log,
        }
        own.update(stand_ins)
        try:
            yield stand_ins
        finally:
            for name in stand_ins:
                del own[name]
            own.update({k: v for k, v in vars(self.original).items() if k in stand_ins})


class _History:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.steps = Symbol(symbols, operator.attrgetter("history.steps"))
        self.episodes = Symbol(symbols, operator.attrgetter("history.episodes"))

    def spent(self, budget: Budget) -> Symbol:
        return self.steps if budget.steps else self.episodes

    def __getattr__(self, name: str) -> Any:
        if name not in ("returns", "lengths", "end_steps", "episode_rewards"):
            raise Untraceable(f"uses history.{name}. Use self.log(name, tensor) to record")
        self.episodes.fixed()
        return getattr(self._symbols.original.history, name)


class _Generator:
    """Its draws are tensors, so that NumPy cannot compute with them unseen."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._copy = symbols, copy.deepcopy(symbols.original.training_rng)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return partial(self._draw, name)

    def _draw(self, name: str, *args: Any, **kwargs: Any) -> Tensor:
        args, kwargs = [_fixed(x) for x in args], {k: _fixed(x) for k, x in kwargs.items()}  # type: ignore[assignment]
        draw = operator.methodcaller(name, *args, **kwargs)
        if (example := draw(self._copy)) is None:
            raise Untraceable(f"calls training_rng.{name}. Use a method that returns its draws")
        self._symbols.has_drawn = True
        return as_draw(self._symbols.input(lambda agent: draw(agent.training_rng), example))


def as_draw(tensor: Tensor) -> Tensor:
    """Marks a tensor that would be NumPy's array, were the function not traced."""
    vars(tensor)["is_draw"] = True
    return tensor


def is_draw(tensor: Tensor) -> bool:
    return "is_draw" in vars(tensor)


def _fixed(value: Any) -> Any:
    return value.fixed() if isinstance(value, Symbol) else value
