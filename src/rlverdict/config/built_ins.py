"""The built-in agents by name. Importing one may load torch, so most is known without that."""

from collections.abc import Mapping
from typing import Any

from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.agents.sb3.detection import import_with_extra

OTHER_SPELLINGS: Mapping[str, Mapping[str, str]] = {
    "a2c": {"ent_coef": "entr_coef"},
    "ace": {"normalise": "normalize", "lambda": "lambda_c"},
    "ppo": {
        "ent_coef": "entr_coef",
        "clip_range": "eps_clip",
        "clip_range_schedule": "eps_clip_schedule",
        "n_epochs": "k_epochs",
    },
    "pqn": {"n_epochs": "k_epochs"},
    "sac": {"entr_coef": "ent_coef"},
}
"""Each agent's `Settings.other_spellings`; a test keeps the two alike."""


def built_in_name(agent_class: Any) -> str | None:
    """The short name for `q_learning`, `QLearningAgent` or a dotted name of that class."""
    if not isinstance(agent_class, str):
        return None
    name = agent_class.strip()
    if "." in name and not name.startswith("rlverdict.agents."):
        return None
    wanted = _folded(name.rpartition(".")[2]).removesuffix("agent")
    return next((short for short in BUILT_IN_AGENTS if _folded(short) == wanted), None)


def agent_class_named(agent_class: Any) -> Any:
    """Imports it, whether it is named by its short or its dotted name."""
    return import_with_extra(BUILT_IN_AGENTS.get(built_in_name(agent_class) or "", agent_class))


def _folded(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter.isalnum())


def own_spelling(agent_class: Any, argument: str) -> str:
    return OTHER_SPELLINGS.get(built_in_name(agent_class) or "", {}).get(argument, argument)


def laid_over(agent_class: Any, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments merged so that a later layer wins, however each layer spells them."""
    merged: dict[str, Any] = {}
    for layer in layers:
        replaced = {own_spelling(agent_class, argument) for argument in layer}
        merged = {k: v for k, v in merged.items() if own_spelling(agent_class, k) not in replaced}
        merged |= layer
    return merged
