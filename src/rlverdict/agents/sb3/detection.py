"""Recognising what belongs to Stable-Baselines3 without importing it."""

import sys
from collections.abc import Mapping
from typing import Any, Literal

from gymnasium import Space, spaces

from rlverdict.common.dotted import import_dotted
from rlverdict.envs.simulators import require_extra


def import_with_extra(name: Any) -> Any:
    """`import_dotted`, which names the extra to install if the name needs one."""
    require_extra(name)
    return import_dotted(name)


def is_algorithm(cls: Any) -> bool:
    return _extends(cls, "base_class", "BaseAlgorithm")


def is_vectorised(cls: Any) -> bool:
    """Whether this is a class of vectorised environments, or of wrappers for them."""
    return _extends(cls, "vec_env", "VecEnv")


def outdated_because(
    init_kwargs: Mapping[str, Any],
    policy_kwargs: Mapping[str, Any],
    action_space: Space,
    observation_space: Space | None = None,
) -> tuple[Literal["train", "score"], str] | None:
    """What must be done again, and why, for a run stored before `start` and gSDE were heeded."""
    for kind, space in (("action", action_space), ("observation", observation_space)):
        parts = space.values() if isinstance(space, spaces.Dict) else [space]
        counted = (p for p in parts if isinstance(p, spaces.Discrete | spaces.MultiDiscrete))
        if any(part.start.any() for part in counted):
            return "train", f"Stable-Baselines3 ignored the start of its {kind} space"
    if _is_on(init_kwargs.get("use_sde")) and not _is_on(policy_kwargs.get("deterministic", True)):
        return "score", "one draw of gSDE's noise served all its evaluation episodes"
    return None


def _is_on(switch: Any) -> bool:
    is_text = isinstance(switch, str)
    return switch.strip().lower() in ("true", "yes", "on") if is_text else bool(switch)


def _extends(cls: Any, module_name: str, base: str) -> bool:
    module = sys.modules.get(f"stable_baselines3.common.{module_name}")
    return module is not None and isinstance(cls, type) and issubclass(cls, getattr(module, base))
