"""Gradient steps and acting through traces. Numba and LLVM are imported only when one is made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.backend import Backend, is_as_shipped
from rlverdict.agents.deep.agent import DeepAgent
from rlverdict.agents.deep.rollout_agent import RolloutAgent
from rlverdict.agents.deep.settings import DeepSettings
from rlverdict.common.hooks import LOSS_METHODS
from rlverdict.common.methods import names_in, our_class, own_methods
from rlverdict.fast.replaced import OPTIMIZER, SAMPLING, CodeCheck, FastPath

if TYPE_CHECKING:
    from rlverdict.fast.traced.tracer import Tracer

STEP = FastPath("the compiled step", OPTIMIZER)
BATCHES = FastPath("the compiled sampling", SAMPLING)

# Whatever else a subclass overrides may run between two steps, and change what they read.
_WITHIN_A_STEP = {*LOSS_METHODS, "sample_actions", "descend", "log_prob_and_entropy"}
_OUTSIDE_TRAINING = {"__init__", "policy", "sample_parameters"}

# Beyond this the time goes to large products, which torch can spread over many threads.
_MOST_WEIGHTS = 1_000_000


def choose(agent: DeepAgent) -> Backend:
    check = CodeCheck(agent)
    backend = TracingBackend(check)
    backend.choose_tracer(agent, check)
    return backend


def compile_setting(agent: DeepAgent) -> bool | None:
    """None too if a subclass's settings use that name for something of their own."""
    own, ours = (cls.model_fields["compile"] for cls in (type(agent.settings), DeepSettings))
    return agent.settings.compile if own.description == ours.description else None


class TracingBackend(Backend):
    """Without a tracer it is the plain backend."""

    def __init__(self, check: CodeCheck) -> None:
        super().__init__()
        self.cautions = check.cautions
        self.tracer: Tracer | None = None
        self.is_fused = self.compiles_envs = False
        self._is_training = self._samples = False
        self._sampler: Any = None
        self._why_torch, self._is_unasked = "", False

    def choose_tracer(self, agent: DeepAgent, check: CodeCheck) -> None:
        wish, settings = compile_setting(agent), agent.settings
        if wish is False or not (wish or settings.fused):
            self._why_torch = f"`{'compile' if wish is False else 'fused'}` is false"
        elif agent.device.type != "cpu":
            self._why_torch = "steps are compiled only for the CPU"
        elif not (wish or _is_small(agent)):
            self._why_torch = "its networks are large or take images, which torch is good at"
        elif not _takes_gradient_steps(agent):
            self._why_torch = (
                "it overrides update, and only changes to its loss methods can be compiled"
            )
        elif not wish and (is_users(agent) or agent._has_users_network or check.cautions):
            own = (
                "its network is your own" if agent._has_users_network else "it is your own variant"
            )
            self._why_torch, self._is_unasked = next(iter(check.reasons), own), True
        elif not check.allows(STEP):
            self._why_torch = "its optimiser is not ours"
        else:
            from rlverdict.fast.traced.tracer import Tracer

            last = getattr(agent._last_backend, "tracer", None)
            is_same = last and last.allows_users_code == bool(wish)
            self.tracer = last if is_same else Tracer(bool(wish))
            is_plain = check.extends("agents.deep.replay", "Replay") and not agent.features.images
            self._samples = is_plain and check.is_unchanged(BATCHES)
        if wish and not self.tracer:
            name = type(agent).__name__
            self.cautions.append(f"compile: true does nothing for {name}: {self._why_torch}.")

    def implementation(self, agent: Any) -> dict[str, str]:
        update = "fused" if self.is_fused else "torch" if self.why_torch(agent)[0] else "compiled"
        return {"update": update, "environment": "compiled" if self.compiles_envs else "python"}

    def why_torch(self, agent: Any) -> tuple[str, bool]:
        return self.tracer.rehearse(agent) if self.tracer else self._why_torch, self._is_unasked

    def prepare(self, agent: Any) -> None:
        if self.tracer and self.tracer.allows_users_code:
            self.tracer.rehearse(agent)

    @contextmanager
    def training(self, agent: Any) -> Iterator[None]:
        if self.tracer:
            self.tracer.check_again(always=_has_own_loop(agent))
        self._is_training = True
        try:
            yield
        finally:
            self._is_training = False
            if self.tracer:
                self.tracer.check_again(always=True)

    def update(self, agent: Any) -> Any:
        """`_train`, on batches that a kernel draws where it can."""
        if not self._samples or agent.replay.columns.next_masks.size:
            return super().update(agent)
        if not (self._sampler and self._sampler.made_for == (agent.settings, agent.replay)):
            from rlverdict.fast.fused.sampling import Sampler

            self._sampler = Sampler(agent)
        return agent._train_on_batches(partial(self._sampler.batch, agent))

    def gradient_step(self, agent: Any, step: Callable[[Any], Any], batch: Any) -> Any:
        return self.tracer.step(agent, step, batch) if self.tracer else step(batch)

    def outputs(self, agent: Any, network: Any, rows: NDArray[Any]) -> NDArray[Any]:
        """A stored policy acts in torch, so that it needs nothing compiled."""
        if self._is_training and self.tracer:
            is_plain = rows.dtype == np.float32
            inputs = rows if is_plain else agent.features.tensor(rows, agent.device).numpy()
            if (outputs := self.tracer.forward(agent, network, inputs)) is not None:
                return outputs
        return agent._through(network, rows)


def _takes_gradient_steps(agent: DeepAgent) -> bool:
    """An `update` that loops over a rollout by itself calls no `Backend.gradient_step`."""
    if not isinstance(agent, RolloutAgent) or is_as_shipped(agent, ["update"]):
        return True
    names = names_in(getattr(agent, "update", None))
    return not names or "update" in names  # as in super().update


def _is_small(agent: DeepAgent) -> bool:
    has_pixels = not all(image.is_grid for image in agent.features.images)
    return not has_pixels and sum(p.numel() for p in agent._modules().parameters()) <= _MOST_WEIGHTS


def is_users(agent: DeepAgent) -> bool:
    return not type(agent).__module__.startswith("rlverdict.") or _has_own_loop(agent)


def _has_own_loop(agent: DeepAgent) -> bool:
    ours, names = our_class(type(agent)), {name for name, _ in own_methods(agent)}
    return any(hasattr(ours, name) for name in names - _WITHIN_A_STEP - _OUTSIDE_TRAINING)
