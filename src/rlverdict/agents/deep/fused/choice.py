"""Whether compiled code may stand in for an agent's own methods."""

import inspect
from collections.abc import Iterable

_PACKAGE = "rlverdict.agents."


def is_as_shipped(agent: object, methods: Iterable[str]) -> bool:
    """False if a subclass, a copy of the agent's file or a patch defines any of `methods`."""
    found = (inspect.getattr_static(agent, name, None) for name in methods)
    functions = (getattr(member, "fget", member) for member in found if member is not None)
    return all(getattr(function, "__module__", "").startswith(_PACKAGE) for function in functions)
