"""What the reference and the schema both read from the models."""

from pydantic import BaseModel

from rlverdict.agents.base import Agent
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.dotted import import_dotted


def built_in_agents() -> dict[str, type[Agent]]:
    return {name: import_dotted(dotted) for name, dotted in BUILT_IN_AGENTS.items()}


def description(model: type[BaseModel], key: str) -> str:
    """A field that only changes its parent's default keeps the parent's docstring."""
    for ancestor in model.__mro__:
        field = getattr(ancestor, "model_fields", {}).get(key)
        if field and field.description:
            return " ".join(field.description.split())
    raise ValueError(f"{model.__module__}.{model.__name__}.{key} needs a docstring under it.")
