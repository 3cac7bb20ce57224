"""An agent's traces: which one fits a call, and when to make another."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.common.errors import SettingError
from rlverdict.fast.traced.examples import example_steps
from rlverdict.fast.traced.graph import Untraceable
from rlverdict.fast.traced.trace import Trace, TracingError

_MOST_TRACES = 8
_MANY_TRACES, _FEW_CALLS = 30, 20


class Tracer:
    """Code that cannot be traced is an error if it `allows_users_code`. Otherwise torch runs it."""

    def __init__(self, allows_users_code: bool) -> None:
        self.allows_users_code = allows_users_code
        self._traces: dict[Any, list[Trace]] = defaultdict(list)
        self._checked: set[Trace] = set()
        self._always_checks = True
        self._n_calls, self._causes = 0, Counter[str]()

    def check_again(self, always: bool) -> None:
        """Guards take some microseconds, so while only our own loop runs, they are limited to
        the values that code outside torch names."""
        self._checked.clear()
        self._always_checks = always

    def step(self, agent: Any, step: Callable[[Any], Any], batch: Any) -> Any:
        """`batch` holds tensors or NumPy arrays."""
        trace = self.step_trace(agent, step, batch)
        self._n_calls += 1
        if trace.failure is None:
            is_torch = isinstance(batch[0], Tensor)
            return trace.run(agent, [column.numpy() for column in batch] if is_torch else batch)
        if self.allows_users_code and not isinstance(trace.failure, TracingError):
            raise _refusal(trace.failure)
        # A fault in the code itself shows here, as it would without us.
        scalars = step(_as_tensors(batch))
        if self.allows_users_code:
            raise _refusal(trace.failure)
        return scalars

    def forward(self, agent: Any, network: nn.Module, rows: NDArray[Any]) -> NDArray[Any] | None:
        trace = self.forward_trace(agent, network, rows)
        return None if trace.failure else trace.run(agent, [rows]).copy()

    def forward_trace(self, agent: Any, network: nn.Module, rows: NDArray[Any]) -> Trace:
        key = network, rows.shape
        if trace := self._found(agent, key):
            return trace
        with torch.no_grad():
            return self._traced(agent, key, network, network, [torch.tensor(rows)])

    def rehearse(self, agent: Any) -> str:
        """Traces a made-up batch. Returns why torch will do the steps, or an empty text."""
        self._checked.clear()
        traces = [self.step_trace(agent, *example) for example in example_steps(agent)]
        for kept in self._traces.values():  # Such an error may be due to the batch.
            kept[:] = [trace for trace in kept if not isinstance(trace.failure, TracingError)]
        for failure in filter(None, (trace.failure for trace in traces)):
            if not self.allows_users_code:
                return failure.message
            if not isinstance(failure, TracingError):
                raise _refusal(failure)
        for trace in traces if self.allows_users_code else ():
            if not trace.failure:
                trace.program  # noqa: B018  (compiled here, so that workers only load it)
        return ""

    def step_trace(self, agent: Any, step: Any, batch: Any) -> Trace:
        function = getattr(step, "__func__", step)
        key = function, type(batch), batch[0].shape, batch[1].shape
        return self._found(agent, key) or self._traced(
            agent,
            key,
            function,
            lambda *columns: step(type(batch)(*columns)) or {},
            _as_tensors(batch),
        )

    def _found(self, agent: Any, key: Any) -> Trace | None:
        for trace in self._traces[key]:
            if not trace.applies(agent):
                continue
            if trace.users_values_hold() if trace in self._checked else trace.holds():
                if not self._always_checks:
                    self._checked.add(trace)
                return trace
            self._traces[key].remove(trace)
            self._causes[trace.guards.changed() or "a value"] += 1
            return self._found(agent, key)
        return None

    def _traced(
        self, agent: Any, key: Any, root: Any, call: Callable[..., Any], examples: Sequence[Tensor]
    ) -> Trace:
        traces = self._traces[key]
        getattr(agent, "optimizer", None)  # Some make it on first use, which a trace must not.
        if len(traces) == _MOST_TRACES:
            self._causes["a number that it needs in Python, as math.exp does,"] += 1
            traces.pop()
        if self._causes.total() == _MANY_TRACES and self._n_calls < _MANY_TRACES * _FEW_CALLS:
            [(cause, _)] = self._causes.most_common(1)
            warnings.warn(
                f"The step of {type(agent).__name__} is traced again and again, which is slow, "
                f"since {cause} keeps changing. Keep it in a tensor or in a float attribute of the "
                "agent, and compute with torch's functions.",
                stacklevel=1,
            )
        trace = Trace(agent, root, call, examples, self.allows_users_code)
        if trace.guards.users_code and not trace.failure:
            # A first call may fill a cache, which later calls only read.
            first, trace = trace, Trace(agent, root, call, examples, self.allows_users_code)
            trace.require_same_constants(first)
        traces.insert(0, trace)
        return trace


def _as_tensors(batch: Any) -> Any:
    columns = map(torch.as_tensor, batch)
    return type(batch)(*(each.float() if each.is_floating_point() else each for each in columns))


def _refusal(failure: Untraceable) -> SettingError:
    return SettingError(
        ("init_kwargs", "compile"), f"{failure.message.rstrip('.')}. Or remove compile: true."
    )
