"""Copies and pickles of the environments that extend Gymnasium's `EzPickle`.

`EzPickle` builds a copy from the constructor's arguments, so edits and state are lost. Importing
this module makes it also carry the attributes, which are laid over those of the new environment.
It is changed for the whole process, since an environment may be anywhere in what a user sends to
a worker.
"""

import copy
import inspect
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import PurePath
from types import FunctionType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from rlverdict.common.errors import UserError
from rlverdict.common.randomness import borrowed_globals
from rlverdict.envs.emulator import RecordedEmulator, SavedEmulator
from rlverdict.envs.layers import layers

ATTRIBUTES = "_attributes"
"""The key that we add to `EzPickle`'s state."""

_ARGUMENTS = ("_ezpickle_args", "_ezpickle_kwargs")
_NOT_EDITS = ("spec", "_cached_spec", "_np_random", "_np_random_seed")
_FOR_DRAWING = ("pygame", "gymnasium.envs.mujoco.mujoco_rendering")
_OF_A_VIEWER = ("model", "data", "viewer", "_viewers")
_OF_BOX2D = ("Box2D", "gymnasium.envs.box2d")
_SIMULATORS = ("MjModel", "MjData", "ALEInterface", "RecordedEmulator")


class Saved:
    """Stands for a value that cannot be pickled, and so is left as the constructor makes it."""

    def __init__(self, value: Any) -> None:
        self.kind = f"{type(value).__module__}.{type(value).__name__}"

    def onto(self, new: Any) -> Any:
        """The value for a copy, given the constructor's, which may be changed in place."""
        return new

    def described(self) -> Any:
        """What a user may have edited in it."""
        return self.kind


class _Parts(Saved):
    """A list, dictionary or object that holds such a value."""

    def __init__(self, value: Any, parts: dict[Any, Any]) -> None:
        super().__init__(value)
        self.parts = parts

    def onto(self, new: Any) -> Any:
        if Saved(new).kind != self.kind or (_is_sequence(new) and len(new) != len(self.parts)):
            return new
        own = _parts_of(new)
        for name in own.keys() - self.parts.keys():
            del own[name]
        # Simulators first, so that arrays which are views of one then have the saved values.
        for name, part in sorted(self.parts.items(), key=lambda p: not isinstance(p[1], Saved)):
            if isinstance(part, Saved):
                if (value := part.onto(own.get(name))) is not None:
                    own[name] = value
            elif not _is_same_data(part, own.get(name)):
                own[name] = part
        if isinstance(new, list):
            new[:] = own.values()
        return tuple(own.values()) if type(new) is tuple else new

    def described(self) -> Any:
        return {
            name: part.described() if isinstance(part, Saved) else part
            for name, part in self.parts.items()
            if name not in (*_ARGUMENTS, *_NOT_EDITS)
            and not (type(part) is Saved and part.kind.startswith(_FOR_DRAWING))
        }


class _Emulator(Saved):
    def __init__(self, ale: Any) -> None:
        super().__init__(getattr(ale, "inner", ale))
        self.saved = SavedEmulator.of(ale)

    def onto(self, new: Any) -> Any:
        return self.saved.restored(new)

    def described(self) -> Any:
        return self.saved.settings


class _MuJoCo(Saved):
    """A model or its data. Either is restored in place if it can be, since an environment may
    hold views of it."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.pickled = pickle.dumps(value)

    def onto(self, new: Any) -> Any:
        import mujoco

        saved = pickle.loads(self.pickled)
        if type(new) is not type(saved) or new.nbuffer != saved.nbuffer:
            return saved
        if isinstance(saved, mujoco.MjData):
            if new.narena != saved.narena:
                return saved
            mujoco.mj_copyData(new, saved.model, saved)
            return new
        with suppress(ValueError):  # arrays of other shapes
            if pickle.dumps(new) != self.pickled:
                _copy_fields(saved, new)
        return new if pickle.dumps(new) == self.pickled else saved

    def described(self) -> Any:
        return self.pickled if self.kind.endswith("MjModel") else None  # a reset clears the data


class _Box2D(Saved):
    """Box2D cannot save a world. Its settings, such as gravity and friction, are carried."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.settings: dict[str, Any] = {}
        for name in _settable(value) if self.kind.endswith(("World", "Def")) else ():
            setting = getattr(value, name)
            if isinstance(setting, int | float):
                self.settings[name] = setting
            elif type(setting).__name__ == "b2Vec2":
                self.settings[name] = tuple(setting)

    def onto(self, new: Any) -> Any:
        for name, setting in self.settings.items() if new is not None else ():
            setattr(new, name, setting)
        return new

    def described(self) -> Any:
        return self.settings


def _settable(value: Any) -> list[str]:
    members = ((name, getattr(type(value), name, None)) for name in dir(value))
    found = (name for name, member in members if isinstance(member, property) and member.fset)
    return [name for name in found if not name.startswith(("_", "this"))]


def _copy_fields(source: Any, target: Any) -> None:
    for name in dir(source):
        if name.startswith("_") or not isinstance(getattr(type(source), name, None), property):
            continue
        value = getattr(source, name)
        if isinstance(value, np.ndarray):
            if getattr(target, name).flags.writeable:
                np.copyto(getattr(target, name), value)
        elif type(value).__module__.startswith("mujoco"):
            _copy_fields(value, getattr(target, name))
        elif value != getattr(target, name):
            with suppress(AttributeError):
                setattr(target, name, value)


def _is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple)


def _parts_of(value: Any) -> dict[Any, Any]:
    if _is_sequence(value):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _is_same_data(saved: Any, new: Any) -> bool:
    with suppress(Exception):
        is_data = isinstance(new, np.ndarray | list | tuple | dict)
        return is_data and data_equivalence(saved, new, exact=True)
    return False


class _Trial(cloudpickle.Pickler):
    """Finds out whether a value can travel as it is."""

    def persistent_id(self, item: Any) -> Any:
        if type(item).__name__ in _SIMULATORS:
            raise pickle.PicklingError
        return 0 if isinstance(item, EzPickle | type) else None


def _saved(value: Any, holders: tuple[Any, ...]) -> Any:
    """`value` if it can be pickled, or else what stands for it. The first holder is the env."""
    kind, owners = Saved(value).kind, {cls.__name__ for cls in type(holders[0]).__mro__}
    if type(value).__name__ in _SIMULATORS:
        return _MuJoCo(value) if kind.startswith("mujoco") else _Emulator(value)
    if kind.endswith(".MujocoRenderer"):  # its camera decides what pixel observations show
        own = {n: Saved(value) if n in _OF_A_VIEWER else part for n, part in vars(value).items()}
        return _Parts(value, own)
    if kind.startswith(_FOR_DRAWING):
        return Saved(value)
    if isinstance(value, FunctionType):
        *outer, _ = value.__qualname__.split(".__init__.<locals>.")
        if outer and outer[0].rpartition(".")[2] in owners:
            return Saved(value)  # the copy's constructor makes one that refers to the copy
    with suppress(Exception):
        _Trial(io.BytesIO()).dump(value)
        return value
    if kind.startswith(_OF_BOX2D):
        return _Box2D(value)
    if not _parts_of(value) or callable(value) or any(value is each for each in holders):
        return Saved(value)
    return _saved_parts(value, holders)


def _saved_parts(value: Any, holders: tuple[Any, ...] = ()) -> _Parts:
    parts = _parts_of(value).items()
    return _Parts(value, {name: _saved(part, (*holders, value)) for name, part in parts})


def _getstate(self: Any) -> dict[str, Any]:
    state = {name: getattr(self, name) for name in _ARGUMENTS}
    return state | {ATTRIBUTES: _saved_parts(self)} if isinstance(self, gym.Env) else state


def _setstate(self: Any, state: dict[str, Any]) -> None:
    args, kwargs = (state[name] for name in _ARGUMENTS)
    _builder(type(self), args, kwargs).__init__(self, *args, **kwargs)
    if ATTRIBUTES in state:
        state[ATTRIBUTES].onto(self)


def _builder(cls: type, args: Any, kwargs: Any) -> Any:
    """The class that recorded the arguments. A subclass often leaves that to its parent."""
    for ancestor in cls.__mro__:
        with suppress(TypeError):
            inspect.signature(ancestor.__init__).bind(None, *args, **kwargs)  # type: ignore[misc]
            return ancestor if ancestor not in (EzPickle, gym.Env) else cls
    return cls


EzPickle.__getstate__ = _getstate  # type: ignore[method-assign]
EzPickle.__setstate__ = _setstate  # type: ignore[method-assign, assignment]


def _left_out(parts: _Parts, path: str = "") -> Iterator[tuple[str, str]]:
    """The place and kind of each value that a copy takes from its own constructor."""
    for name, part in parts.parts.items():
        place = f"{path}.{name}" if path else str(name)
        if isinstance(part, _Parts):
            yield from _left_out(part, place)
        elif type(part) is Saved and not part.kind.startswith(_FOR_DRAWING):
            yield place, part.kind


def forgets_when_pickled(env: gym.Env) -> bool:
    """Whether a pickle may lack part of the episode in progress, as Box2D's does."""
    return any(isinstance(layer, EzPickle) and not _is_saved_whole(layer) for layer in layers(env))


def _is_saved_whole(env: Any) -> bool:
    """Only MuJoCo and Atari are known to keep no state out of sight."""
    saved = _saved_parts(env)
    is_mujoco = any(isinstance(part, _MuJoCo) for part in saved.parts.values())
    if not (is_mujoco or isinstance(vars(env).get("ale"), RecordedEmulator)):
        return False
    is_rebuilt = _builder(type(env), env._ezpickle_args, env._ezpickle_kwargs) is type(env)
    remade = ("mujoco", "builtins.function") if is_rebuilt else ()
    return all(kind.startswith(remade) for _, kind in _left_out(saved))


def edited_attributes(env: Any, fingerprint: Callable[[Any, Any], Any]) -> Any:
    """`fingerprint(attribute, owner)` for each attribute of an `EzPickle`, or None if its
    constructor makes the same.

    Both are compared after a reset, so that having played an episode does not count as an edit.
    Refuses an edit that a copy would lack.
    """

    def new() -> Any:
        built = object.__new__(type(env))
        _setstate(built, copy.deepcopy({name: getattr(env, name) for name in _ARGUMENTS}))
        return built

    def after_reset(make: Callable[[], Any]) -> tuple[dict[str, Any], _Parts]:
        with borrowed_globals(0), closing(make()) as made:
            with borrowed_globals(0), suppress(Exception):  # a run will report it
                made.reset(seed=0)
            saved = _saved_parts(made)
            described = saved.described().items()
            return {str(name): fingerprint(part, made) for name, part in described}, saved

    (own, _), (usual, built) = after_reset(lambda: copy_env(env)), after_reset(new)
    if own == usual:
        return None
    again, _ = after_reset(new)
    for name in (name for name in usual if usual[name] != again.get(name)):
        if isinstance(built.parts[name], int | str | PurePath):
            problem = "differs each time that one is built, so it may be a handle that no copy"
            raise _refusal(env, name, f"{problem} can share")
    return own


def _refusal(env: Any, place: str, problem: str) -> UserError:
    return UserError(
        f"{type(env).__name__}.{place} {problem}. Give a function that makes the environment "
        "and edits it, instead of the environment itself."
    )


def copy_env(env: gym.Env) -> gym.Env:
    """An independent copy, edits included. Refuses by name an attribute that it would lack."""
    copied = copy.deepcopy(env)
    for original, layer in zip(layers(env), layers(copied), strict=True):
        if isinstance(original, EzPickle):
            lost = {*_left_out(_saved_parts(original))} - {*_left_out(_saved_parts(layer))}
            for place, kind in sorted(lost):
                copied.close()
                problem = f"holds a {kind.rpartition('.')[2]}, which cannot be copied"
                raise _refusal(original, place, problem)
    return copied
