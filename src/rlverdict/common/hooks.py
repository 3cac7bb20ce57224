"""Calls an agent's loss methods, whose names a variant written for release 1 was free to use."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from rlverdict.common.methods import names_in, our_class, own_methods

LOSS_METHODS = ("loss", "policy_loss", "value_loss", "critic_loss", "actor_loss")
_NEWER = LOSS_METHODS[1:]


def loss_by(agent: Any, name: str, *arguments: Any) -> Any:
    """Our own method stands in for what is evidently something else: a number that the variant
    keeps there, or a helper that its other methods call."""
    own = getattr(agent, name)
    if callable(own) and name not in _helpers(agent.__class__):
        return own(*arguments)
    return getattr(our_class(type(agent)), name)(agent, *arguments)


def loss_cautions(cls: type) -> Iterator[str]:
    """About loss methods that a variant defines, and that would play no part."""
    ours, called = our_class(cls), _called(cls)
    available = [name for name in LOSS_METHODS if hasattr(ours, name)]
    defined = {name for name, method in own_methods(cls) if callable(method)}
    for name in (name for name in LOSS_METHODS if name in defined):
        if name in _helpers(cls) and name in available and {"update", "descend"} & called:
            yield (
                f"{ours.__name__}'s update leaves {cls.__name__}.{name} out, since another method "
                "of that class calls it. If it is a helper, rename it. Otherwise do not call it."
            )
        elif available and name not in {*available, *called} and "advance" not in defined:
            yield (
                f"{cls.__name__} defines {name}, which {ours.__name__} never calls. Override "
                f"{' or '.join(available)} to change what is learnt."
            )


@lru_cache(maxsize=256)
def _helpers(cls: type) -> set[str]:
    """Only an `update` or a `descend` of its own could have had a use for one."""
    has_own_update = any(name in ("update", "descend") for name, _ in own_methods(cls))
    return _called(cls).intersection(_NEWER) if has_own_update else set()


def _called(cls: type) -> set[str]:
    """The names in its own methods. A loss method may call any other, or its parent's."""
    return {
        name
        for own, method in own_methods(cls)
        for name in names_in(method)
        if not (own in _NEWER and name in _NEWER and hasattr(our_class(cls), name))
        and not (own == name and own in LOSS_METHODS)
    }
