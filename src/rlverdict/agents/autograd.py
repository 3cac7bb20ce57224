"""Finding autograd graphs in an agent's state, which a pickle drops without a word."""

import sys
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

_DEPTH, _ITEMS = 4, 16  # enough for a buffer object holding a list of tuples
_SEQUENCES = (list, tuple, deque)


def graph_caution(agent: object) -> str | None:
    """What to tell the author of an agent that holds such a graph now."""
    torch = sys.modules.get("torch")
    for name, value in vars(agent).items() if torch else ():
        if _holds_graph(value, torch, _DEPTH):
            return (
                f"self.{name} keeps tensors with their autograd graph between steps. A checkpoint "
                "drops the graph, so a run that is resumed, extended or paused by tuning loses "
                "those gradients. Act under torch.no_grad(), keep observations and actions, and "
                "run the network again in the update."
            )
    return None


def _holds_graph(value: Any, torch: Any, depth: int) -> bool:
    if isinstance(value, torch.Tensor):
        return value.grad_fn is not None
    parts: Iterable[Any]
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, _SEQUENCES):
        parts = value
    elif isinstance(value, torch.nn.Module):  # weight_norm's graph is rebuilt by each call
        parts = [part for part in vars(value).values() if isinstance(part, list)]
    else:
        parts = getattr(value, "__dict__", {}).values()
    return depth > 0 and any(_holds_graph(p, torch, depth - 1) for p in islice(parts, _ITEMS))
