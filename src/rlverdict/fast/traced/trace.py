"""One trace of a function: for batches of one shape, while its conditions and guards hold."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from rlverdict.agents.deep.optimizer import require_finite_norm
from rlverdict.fast.traced.graph import Graph, Untraceable
from rlverdict.fast.traced.guards import Guards, line_of
from rlverdict.fast.traced.program import Program
from rlverdict.fast.traced.recorder import PythonCalls, Recorder
from rlverdict.fast.traced.symbols import Symbols

_DRAWS_ARE_TENSORS = (
    ". The draws of training_rng are tensors then, so write torch.as_tensor(draws).float()"
)
_LEAVES_TORCH = {"numpy", "np", "tolist"}


class TracingError(Untraceable):
    """Any other exception, which the code may or may not raise when it is not traced."""


class Trace:
    """`function` takes tensors, and returns a tensor or a mapping from names to scalars.

    Making a trace leaves the agent, its weights and all generators as they were. `root` is the
    network or the method that `function` calls.
    """

    def __init__(
        self,
        agent: Any,
        root: Any,
        function: Callable[..., Any],
        examples: Sequence[Tensor],
        allows_users_code: bool,
    ) -> None:
        self.failure: Untraceable | None = None
        self._allows_users_code = allows_users_code
        self._graph, self.guards = Graph(), Guards()
        self._recorder = Recorder(self._graph, self._refuse)
        symbols = Symbols(agent, self._new_input)
        self._calls = PythonCalls(self._recorder, symbols)
        inputs = [example.clone(memory_format=torch.contiguous_format) for example in examples]
        self.inputs = [tensor.numpy() for tensor in inputs]  # before the function can alter them
        try:
            with self._recording(agent, root, symbols):
                self._keep(function(*inputs), symbols)
        except Exception as error:
            self._fail(error, symbols.has_drawn)
        for optimizer, _, _ in self._calls.steps:
            self.guards.add_whole(optimizer)
        self.conditions = symbols.conditions
        self.holds, self.users_values_hold = self.guards.finish()
        self.computed = [(compute, tensor.numpy()) for compute, tensor in symbols.inputs]
        self._n_steps = len(self._calls.steps)
        # Nothing may keep the agent, whose replay would then outlive its run.
        del self._recorder, self._calls, symbols.original

    @cached_property
    def program(self) -> Program:
        return Program(vars(self).pop("_graph"))

    def require_same_constants(self, earlier: "Trace") -> None:
        """Finds what no guard can, such as the clock or a generator made on the spot."""
        if not self.failure and self._graph.has_other_constants(earlier._graph):
            code = self.guards.users_code[-1]
            self.failure = Untraceable(
                "gets other numbers from outside torch in each call. Draw from self.training_rng"
            )
            self.failure.line = line_of(code, code.co_firstlineno)

    def applies(self, agent: Any) -> bool:
        for compute, value in self.conditions:  # noqa: SIM110  (a generator is slower)
            if compute(agent) != value:
                return False
        return True

    def run(self, agent: Any, arrays: Sequence[NDArray[Any]]) -> Any:
        """Returns the scalars, or an array that the next call overwrites."""
        for own, given in zip(self.inputs, arrays, strict=True):
            own[...] = given
        for compute, own in self.computed:
            own[...] = compute(agent)
        for call in self.program.calls:
            call()
        return self.output if self._is_forward else self.scalars(agent, self.output.tolist())

    def scalars(self, agent: Any, numbers: list[float]) -> dict[str, float]:
        """From a call's output: the returned scalars, the logged ones, then each optimiser's loss
        and norm."""
        size = len(self.output)
        for i in range(size - 2 * self._n_steps, size, 2):
            require_finite_norm(numbers[i + 1], numbers[i])
        for i, name in enumerate(self._logged, len(self._names)):
            agent.log(name, numbers[i])
        return dict(zip(self._names, numbers, strict=False))

    @property
    def needs_no_torch(self) -> bool:
        """Whether one call of machine code does all of its arithmetic."""
        return not (self.failure or self._logged or self.program.torch_operators)

    @property
    def is_pure(self) -> bool:
        """Whether machine code alone does all of it, from the inputs and the weights."""
        return self.needs_no_torch and not (self.conditions or self.computed)

    def _keep(self, returned: Any, symbols: Symbols) -> None:
        """Copies the results to memory that no other value shares."""
        self._is_forward = isinstance(returned, Tensor)
        self._names = [] if self._is_forward else list(returned)
        self._logged = [name for name, _ in symbols.logged]
        values = [returned[name] for name in self._names]
        values += [value for _, value in symbols.logged]
        values += [value for _, *checked in self._calls.steps for value in checked]
        tensors = [symbols.tensor(value).detach() for value in values]
        with self._recorder.paused(), torch._C.DisableTorchFunction():
            if self._is_forward:
                output = torch.zeros(returned.shape)
                self._graph.loop("copy", output, returned.detach())
            else:
                output = torch.zeros(len(tensors), dtype=torch.float64)
                for place, tensor in zip(output, tensors, strict=True):
                    self._graph.loop("copy", place, tensor.reshape(()))
            self.output = output.numpy()

    def _new_input(self, example: Any) -> Tensor:
        with self._recorder.paused(), torch._C.DisableTorchFunction():
            tensor = torch.tensor(example)
            self._recorder.read_only.add(self._graph.array(tensor).buffer)
        return tensor

    @contextmanager
    def _recording(self, agent: Any, root: Any, symbols: Symbols) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._graph.restore)
            stack.enter_context(torch.random.fork_rng([], device_type="cpu"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "To copy construct from a tensor")
            # Its checks branch on tensors. A NaN is still found, in the gradient.
            stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
            Distribution.set_default_validate_args(False)
            stand_ins = stack.enter_context(symbols.standing_in(agent))
            watching = self.guards.watching(agent, root, stand_ins, self._on_users_call)
            with watching, self._recorder, self._calls:
                yield

    def _fail(self, error: Exception, has_drawn: bool) -> None:
        """An earlier refusal stands, even if the function caught it."""
        if not self.failure:
            what = f"fails when traced, with {type(error).__name__}: {str(error).rstrip('.')}"
            unexpected = TracingError(what + _DRAWS_ARE_TENSORS * has_drawn)
            self.failure = error if isinstance(error, Untraceable) else unexpected
        frames = traceback.walk_tb(error.__traceback__)
        self.failure.line = self.failure.line or _users_line(
            reversed(list(frames)), self.guards.users_code
        )
        self.failure.__traceback__ = self.failure.__context__ = None

    def _on_users_call(self, code: CodeType) -> None:
        if not self._allows_users_code:
            self.failure = Untraceable("is your own code, which only compile: true compiles")
            self.failure.line = line_of(code, code.co_firstlineno)
            raise self.failure  # before any of it has run
        # In a backward pass or a hook, `PythonCalls` sees nothing.
        if self._calls.is_inside_torch and _LEAVES_TORCH & set(code.co_names):
            raise self._refuse("uses NumPy or lists in a backward pass. Use torch's operations")

    def _refuse(self, reason: str) -> Untraceable:
        self.failure = refusal = Untraceable(reason)
        refusal.line = _users_line(traceback.walk_stack(sys._getframe()), self.guards.users_code)
        return refusal


def _users_line(frames: Iterable[tuple[FrameType, int]], ran: list[CodeType]) -> str | None:
    return next((line_of(frame.f_code, n) for frame, n in frames if frame.f_code in ran), None)
