"""The one place where faster code can take over an agent's collecting and updating."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import methodcaller
from typing import Any

from numpy.typing import NDArray

from rlverdict.agents.budget import Limit

# By name, or `store.trimming` would take any `update` for this one, and keep replay in a policy.
_OWN_UPDATE = methodcaller("_train")


class Backend:
    """Runs the agent's own methods. The subclasses in `fast/` do the same work in less time.

    Weights and optimiser state belong to the agent, so a backend can be dropped between two calls
    of `advance`. It does not keep the agent, because a cycle would hold on to a finished run.
    """

    def __init__(self, cautions: Sequence[str] = ()) -> None:
        self.cautions = list(cautions)
        """A line for each fast path that an edit or a patch has ruled out."""

    def __reduce__(self) -> tuple[Any, ...]:
        """It loads as None, and the agent then chooses again."""
        return type(None), (), None  # with a state, which `store.pickling` expects

    def implementation(self, agent: Any) -> dict[str, str]:
        return {"update": "torch", "environment": "python"}

    def why_torch(self, agent: Any) -> tuple[str, bool]:
        """Why its gradient steps are not compiled, and whether `compile: true` would help."""
        return "", False

    def prepare(self, agent: Any) -> None:
        """Refuse now what the first update would."""

    def collect(self, agent: Any, limit: Limit) -> None:
        """Play until `limit`, or until a rollout is full."""
        agent._collect(limit)

    def update(self, agent: Any) -> Any:
        """Learn from what has been collected."""
        return _OWN_UPDATE(agent)

    def training(self, agent: Any) -> AbstractContextManager[Any]:
        """Surrounds many rounds of both. The agent's state is up to date when it ends."""
        return nullcontext()

    # Single operations on the networks, for steps that are taken in Python

    def gradient_step(self, agent: Any, step: Callable[[Any], Any], batch: Any) -> Any:
        return step(batch)

    def outputs(self, agent: Any, network: Any, rows: NDArray[Any]) -> NDArray[Any]:
        return agent._through(network, rows)

    def best_action(self, agent: Any, row: NDArray[Any], mask: NDArray[Any] | None = None) -> int:
        return agent._best(row) if mask is None else agent._best(row, mask)

    def move_target(self, agent: Any) -> None:
        agent._move_target()

    def is_outdated(self, agent: Any) -> bool:
        """Whether the agent's networks are no longer the ones that it was chosen for."""
        return False


def choose_backend(agent: Any) -> Backend:
    """The fastest backend that does what the agent's code says, as that code is now."""
    from rlverdict.fast.choice import fastest_backend

    return fastest_backend(agent)


def warn_once(agent: Any, cautions: Iterable[str]) -> None:
    for caution in cautions:
        if caution not in (given := vars(agent).setdefault("_cautions_given", [])):
            given.append(caution)
            warnings.warn(caution, stacklevel=3)


def is_as_shipped(agent: object, methods: Iterable[str]) -> bool:
    """False if a subclass, a copy of the agent's file or a patch defines any of `methods`."""
    return all(_is_ours(agent, name) for name in methods)


def _is_ours(agent: object, name: str) -> bool:
    if name in vars(agent):
        return False
    for owner in type(agent).__mro__:
        if name in vars(owner):
            member = vars(owner)[name]
            # The class too, since a decorator copies `__module__` from the function that it wraps.
            parts = owner, getattr(member, "fget", member)
            return all(getattr(p, "__module__", "").startswith("rlverdict.agents.") for p in parts)
    return True
