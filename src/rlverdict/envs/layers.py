"""What lies between an agent and an environment's own dynamics: wrappers and subclasses."""

import gymnasium as gym
from gymnasium import wrappers

RENDERING_WRAPPERS = (wrappers.HumanRendering, wrappers.RecordVideo, wrappers.RenderCollection)
HARMLESS_WRAPPERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    *RENDERING_WRAPPERS,
)


class AddedWrapper(gym.Wrapper):
    """One that rlverdict adds for its own purposes."""


def layers(env: gym.Env) -> list[gym.Env]:
    """`env` and everything it wraps, from the outside in."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def without_harmless_wrappers(env: gym.Env) -> gym.Env:
    """The outermost layer that has a say in observations, rewards or terminations."""
    # Exact types, since a subclass of a harmless wrapper may do anything.
    own = (layer for layer in layers(env) if not isinstance(layer, AddedWrapper))
    return next(layer for layer in own if type(layer) not in HARMLESS_WRAPPERS)


def definitions(env: gym.Env, method: str) -> list[object]:
    """Whatever defines `method` for `env`, the one in force first. Gymnasium's stubs aside."""
    owners = [env, *type(env).__mro__]
    return [o for o in owners if method in vars(o) and o not in (gym.Env, gym.Wrapper)]
