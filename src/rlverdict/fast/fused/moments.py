"""Lends the state of an agent's optimiser to the kernels, which lay it out as they do weights."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.fast.fused.descent import Descent, new_descent
from rlverdict.fast.fused.parameters import FlatParameters
from rlverdict.jit.kernel import Floats

_LARGEST_EXACT_COUNT = 2**24  # torch counts steps in float32


class Moments:
    """Within `with`, kernels step on `descent`. Afterwards the optimiser has what they left.

    Blocks may nest, and only the outermost copies anything.
    """

    def __init__(
        self, flat: FlatParameters, optimizer: Optimizer, descent: Descent | None = None
    ) -> None:
        self.optimizer, self._depth = optimizer, 0
        rule: Any = optimizer.rule  # Only PQN has a third one, and it has no kernels.
        self.descent = descent = descent or new_descent(
            len(flat.values), rule, optimizer.max_grad_norm, optimizer.epsilon
        )
        self._views = [
            [flat.part(moment, parameter) for parameter in optimizer.parameters]
            for moment in (descent.mean, descent.mean_square)
        ]

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1 and self._differ():
            self.descent.n_steps[0] = self.optimizer.n_steps.item()
            for ours, theirs in self._pairs():
                ours[...] = theirs

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0 and self._differ():
            self.give_back()

    def give_back(self) -> None:
        self.optimizer.n_steps.fill_(int(self.descent.n_steps[0]))
        for ours, theirs in self._pairs():
            theirs[...] = ours

    def _differ(self) -> bool:
        count = self.optimizer.n_steps.item()
        return count >= _LARGEST_EXACT_COUNT or count != self.descent.n_steps[0]

    def _pairs(self) -> Iterator[tuple[Floats, Floats]]:
        moments = self.optimizer.mean, self.optimizer.mean_square
        for views, moment in zip(self._views, moments, strict=True):
            start, whole = 0, moment.numpy()
            for view in views:
                yield view, whole[start : start + view.size].reshape(view.shape)
                start += view.size


def is_for(optimizer: Optimizer, modules: Sequence[nn.Module]) -> bool:
    """Whether it steps on exactly the trainable weights of `modules`."""
    trained = [id(p) for module in modules for p in module.parameters() if p.requires_grad]
    return set(trained) == set(map(id, optimizer.parameters))
