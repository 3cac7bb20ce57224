"""Which compiled environment, if any, behaves exactly as a given environment does."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import gymnasium as gym
from gymnasium.envs import classic_control

from rlverdict.envs.ball import BallBenchmark, PBall2D
from rlverdict.envs.boxes import ends
from rlverdict.envs.layers import layers
from rlverdict.envs.mountain_car import ClassicMountainCar, MountainCar
from rlverdict.envs.puddle_world import PuddleWorld
from rlverdict.envs.twin_rooms import TwinRooms
from rlverdict.fast.envs import stepping
from rlverdict.fast.envs.classic import FALLEN
from rlverdict.fast.envs.plane import ball_parameters
from rlverdict.fast.replaced import FastPath

_IDLE_WRAPPERS = (
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.TimeLimit,
)


class Match(NamedTuple):
    kind: int
    state_size: int
    parameters: tuple[float, ...]


class _Model(NamedTuple):
    kind: int
    state_size: int
    constants: Mapping[str, Any]
    """The attributes whose values are built into the compiled code."""
    read_parameters: Callable[[Any], Any] = lambda env: ()


_CART_POLE = {
    "gravity": 9.8,
    "masspole": 0.1,
    "total_mass": 0.1 + 1.0,
    "length": 0.5,
    "polemass_length": 0.1 * 0.5,
    "force_mag": 10.0,
    "tau": 0.02,
    "kinematics_integrator": "euler",
    "theta_threshold_radians": FALLEN,
    "x_threshold": 2.4,
    "_sutton_barto_reward": False,
}
_ACROBOT = {
    **dict.fromkeys(("LINK_LENGTH_1", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"), 1.0),
    **dict.fromkeys(("LINK_COM_POS_1", "LINK_COM_POS_2"), 0.5),
    "dt": 0.2,
    "MAX_VEL_1": 4 * math.pi,
    "MAX_VEL_2": 9 * math.pi,
    "AVAIL_TORQUE": [-1, 0, 1],
    "torque_noise_max": 0,
    "book_or_nips": "book",
}
_CAR = {
    "min_position": -1.2,
    "max_position": 0.6,
    "max_speed": 0.07,
    "goal_position": 0.5,
    "force": 0.001,
    "gravity": 0.0025,
}
_PENDULUM = {"max_speed": 8, "max_torque": 2, "dt": 0.05, "m": 1, "l": 1}
_MODELS: dict[type, _Model] = {
    classic_control.CartPoleEnv: _Model(stepping.CART_POLE, 4, _CART_POLE),
    classic_control.AcrobotEnv: _Model(stepping.ACROBOT, 4, _ACROBOT),
    classic_control.MountainCarEnv: _Model(
        stepping.MOUNTAIN_CAR, 2, _CAR, lambda env: [env.goal_velocity]
    ),
    classic_control.PendulumEnv: _Model(stepping.PENDULUM, 2, _PENDULUM, lambda env: [env.g]),
    MountainCar: _Model(stepping.SPARSE_CAR, 2, {}, lambda env: [env.goal_velocity]),
    ClassicMountainCar: _Model(stepping.MOUNTAIN_CAR, 2, {}, lambda env: [env.goal_velocity]),
    PuddleWorld: _Model(stepping.PUDDLES, 2, {}),
    PBall2D: _Model(stepping.BALL, 2, {}, ball_parameters),
    BallBenchmark: _Model(stepping.BALL, 2, {}, ball_parameters),
    TwinRooms: _Model(stepping.TWIN_ROOMS, 2, {}, lambda env: env.noises),
}


def _replacing(module: str, names: str) -> FastPath:
    shared = "PlaneEnvironment.reset PlaneEnvironment.step PlaneEnvironment.sample"
    return FastPath("the compiled environment", {"envs.plane": shared, f"envs.{module}": names})


_CAR_CODE = "MountainCar._start MountainCar._move drive _LEFT_EDGE _RIGHT_EDGE _GOAL _TOP_SPEED"
_BALLS = _replacing(
    "ball", "PBall2D._start PBall2D._move PBall2D._jolted PBall2D._reward PBall2D._norm clip tent"
)
ENVIRONMENTS: dict[type, FastPath] = {
    MountainCar: _replacing("mountain_car", f"{_CAR_CODE} MountainCar._rewards"),
    ClassicMountainCar: _replacing("mountain_car", f"{_CAR_CODE} ClassicMountainCar._rewards"),
    PuddleWorld: _replacing("puddle_world", "PuddleWorld._start PuddleWorld._move wade"),
    PBall2D: _BALLS,
    BallBenchmark: _BALLS,
    TwinRooms: _replacing(
        "twin_rooms", "TwinRooms._start TwinRooms._move _reward _MOVES _X_RANGES clip tent"
    ),
}
"""What compiled code replaces in our own environments, whose files can be edited in place."""


def find_match(env: gym.Env) -> Match | None:
    """None for a subclass, another wrapper, rendering, a changed constant or a replaced method."""
    *wrappers, core = layers(env)
    model = _MODELS.get(type(core))
    if (
        model is None
        or core.render_mode is not None
        or any(type(wrapper) not in _IDLE_WRAPPERS for wrapper in wrappers)
        or any(map(_has_replaced_method, (*wrappers, core)))
        or not all(_is(getattr(core, name, None), value) for name, value in model.constants.items())
        or not _has_own_spaces(env, model.kind)
    ):
        return None
    return Match(model.kind, model.state_size, tuple(map(float, model.read_parameters(core))))


def _is(found: Any, wanted: Any) -> bool:
    return isinstance(found, int | float | str | list) and found == wanted


def _has_replaced_method(layer: gym.Env) -> bool:
    """On the instance, or on a class or its parent by a function from elsewhere."""
    owners = (owner for owner in type(layer).__mro__ if issubclass(owner, gym.Env))
    return any(map(callable, vars(layer).values())) or any(
        callable(member) and getattr(member, "__module__", None) != owner.__module__
        for owner in owners
        for name, member in vars(owner).items()
        if not name.startswith("__")
    )


def _has_own_spaces(env: gym.Env, kind: int) -> bool:
    """Kernels check no index, so the spaces must be the ones that they were written for."""
    core: Any = env.unwrapped
    n_observed = {stepping.CART_POLE: 4, stepping.ACROBOT: 6, stepping.PENDULUM: 3}.get(kind, 2)
    actions = env.action_space
    if env.observation_space.shape != (n_observed,):
        return False
    if kind == stepping.PENDULUM:
        is_box = isinstance(actions, gym.spaces.Box) and actions.dtype == "float32"
        return is_box and ends(cast(Any, actions)).tolist() == [[-2], [2]]
    n_actions = getattr(core, "_n_actions", 2 if kind == stepping.CART_POLE else 3)
    return isinstance(actions, gym.spaces.Discrete) and (actions.start, actions.n) == (0, n_actions)
