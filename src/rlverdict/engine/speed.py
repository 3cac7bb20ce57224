"""A sentence about which code trains a deep agent, for `check` and the start of a long run."""

from contextlib import closing
from typing import NamedTuple

from rlverdict.common.randomness import borrowed_globals
from rlverdict.engine import building
from rlverdict.engine.interfaces import quietly
from rlverdict.store.runs import RunGroup

_LONG_STEPS, _LONG_EPISODES = 100_000, 1000
_UPDATES = {"fused": "are fused", "compiled": "are compiled", "torch": "run in torch"}
_ENVIRONMENTS = {"compiled": "is compiled", "python": "steps in Python"}
USUAL_SAVING = (
    "compile: true makes the gradient steps of small networks many times faster, and "
    "--pipeline=check measures what it would save."
)


class SpeedNote(NamedTuple):
    text: str
    could_compile: bool
    """Whether only `compile: true` is missing."""


def is_long(group: RunGroup) -> bool:
    budget = group.budget
    return bool(budget and budget.amount >= (_LONG_STEPS if budget.steps else _LONG_EPISODES))


def speed_note(group: RunGroup) -> SpeedNote | None:
    """None for an agent that has no choice of paths to speak of."""
    if not group.is_built_here or not hasattr(building.agent_class_of(group.recipe), "_why_torch"):
        return None
    seed = group.run(0, purpose="check").seed
    with (
        quietly(),
        borrowed_globals(seed),
        closing(building.build_agent(group.recipe, seed, group.budget)) as agent,
    ):
        path = agent.implementation  # type: ignore[attr-defined]
        reason, could_compile = agent._why_torch()  # type: ignore[attr-defined]
    since = f", since {reason}" if path["update"] == "torch" else ""
    text = (
        f"{group.declared_as} on {group.env}: the environment {_ENVIRONMENTS[path['environment']]}"
        f", and the updates {_UPDATES[path['update']]}{since}."
    )
    return SpeedNote(text, could_compile)
