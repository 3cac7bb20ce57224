"""Whether compiled code may stand in for an agent's own methods."""

from collections.abc import Iterable

_PACKAGE = "rlverdict.agents."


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
            return all(getattr(part, "__module__", "").startswith(_PACKAGE) for part in parts)
    return True
