"""Which module has the fast paths of which agent."""

from importlib import import_module
from typing import Any

from rlverdict.agents.backend import Backend

FAST_PATHS = {
    "rlverdict.agents.compiled_learner": "rlverdict.fast.table_loop",
    "rlverdict.agents.deep.agent": "rlverdict.fast.traced.backend",
    "rlverdict.agents.deep.continuous": "rlverdict.fast.continuous",
    "rlverdict.agents.deep.dqn": "rlverdict.fast.dqn",
    "rlverdict.agents.deep.on_policy": "rlverdict.fast.on_policy",
}
"""By name, so that an agent neither loads another's code nor retrains when that is edited."""


def fastest_backend(agent: Any) -> Backend:
    # Left by release 1, if a subclass's own `__setstate__` has skipped ours.
    if hasattr(vars(agent).get("_fused"), "give_moments_to"):
        vars(agent).pop("_fused").give_moments_to(agent)
    for cls in type(agent).__mro__:
        if cls.__module__ in FAST_PATHS:
            return import_module(FAST_PATHS[cls.__module__]).choose(agent)
    return Backend()
