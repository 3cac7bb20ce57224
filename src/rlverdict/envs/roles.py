"""What each wrapper is for, and the environments for training and for scoring that follow.

A wrapper defines the task, or only helps learning. One that learns statistics of the observations
belongs to the policy, and so does every later one that changes observations.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers

from rlverdict.common.errors import UserError
from rlverdict.envs.layers import HARMLESS_WRAPPERS, AddedWrapper, layers
from rlverdict.envs.metering import EpisodeKeeper, Meter, Metered, TaskEpisodes

ROLES = ("task", "training")
POLICY = "policy"
_KNOWN_PACKAGES = ("gymnasium.", "rlverdict.", "stable_baselines3.")
# By name, since Stable-Baselines3 is slow to import, and its Atari wrappers are often copied.
_HELP_LEARNING = {"ClipReward", "ClipRewardEnv", "EpisodicLifeEnv", "NormalizeReward"}
_SKIP_FRAMES = {"AtariPreprocessing", "MaxAndSkipEnv", "MaxAndSkipObservation", "RepeatAction"}
_CALL_USERS_CODE = {"TransformAction", "TransformObservation", "TransformReward"}
_PART_OF_A_LIFE = "FireResetEnv"
_DECLARED, _OBSERVED = "_declared_role", "_observed_behaviour"
_NOT_ITS_OWN = {*vars(gym.Wrapper(gym.Env())), "_saved_kwargs", _DECLARED, _OBSERVED}


class Behaviour(NamedTuple):
    """What a wrapper does to the steps that pass through it."""

    changes_observations: bool = False
    learns_observations: bool = False
    """What it shows depends on earlier episodes."""
    learns_rewards: bool = False
    """What it pays depends on earlier episodes."""
    changes_rewards: bool = False
    changes_ends: bool = False
    changes_actions: bool = False
    """Or how many steps are taken."""
    hides_state: bool = False
    """What it learns is not in its own attributes."""
    only_sets_up: bool = False
    """It may edit the task at a reset, as a curriculum does, and the policy needs nothing of it."""


class Layer(NamedTuple):
    wrapper: Any
    behaviour: Behaviour
    is_for_training: bool
    is_of_policy: bool

    @property
    def name(self) -> str:
        return type(self.wrapper).__name__


def is_known(wrapper: Any) -> bool:
    """Whether the behaviour of this class, or of the one so named, is known without trying it."""
    name = (
        wrapper
        if isinstance(wrapper, str)
        else f"{wrapper.__module__}.{getattr(wrapper, '__name__', '')}"
    )
    return name.startswith(_KNOWN_PACKAGES) and not name.endswith(tuple(_CALL_USERS_CODE))


def only_changes(cls: type, kind: type[gym.Wrapper]) -> bool:
    """Whether this is a wrapper of that kind, such as `gym.RewardWrapper`, and nothing more."""
    return issubclass(cls, kind) and cls.step is kind.step


def known_behaviour(cls: type) -> Behaviour:
    names = {ancestor.__name__ for ancestor in cls.__mro__}
    skips = bool(names & _SKIP_FRAMES)
    shows = issubclass(cls, gym.ObservationWrapper | wrappers.FrameStackObservation)
    return Behaviour(
        changes_observations=shows or (skips and "RepeatAction" not in names),
        learns_observations=issubclass(cls, wrappers.NormalizeObservation),
        learns_rewards="NormalizeReward" in names,
        changes_rewards=issubclass(cls, gym.RewardWrapper) or "NormalizeReward" in names,
        changes_ends=skips or bool(names & {"TimeLimit", "EpisodicLifeEnv", "AtariWrapper"}),
        changes_actions=issubclass(cls, gym.ActionWrapper) or skips,
    )


def _defines_task(behaviour: Behaviour) -> bool:
    return behaviour.changes_rewards or behaviour.changes_ends


def only_helps(cls: type) -> bool:
    """Whether this is one of the well-known wrappers that only help learning."""
    return any(ancestor.__name__ in _HELP_LEARNING for ancestor in cls.__mro__)


def keeps_the_task(cls: type) -> bool:
    """Whether rewards and episodes surely pass through such a wrapper as they are."""
    if is_known(cls):  # which takes in the vectorised ones, whose scores `OneCopy` looks after
        return not _defines_task(known_behaviour(cls))
    return only_changes(cls, gym.ObservationWrapper) or only_changes(cls, gym.ActionWrapper)


def declared_role(wrapper: Any) -> str | None:
    """From the experiment, or else from an attribute `role` of the wrapper or its class."""
    role = getattr(wrapper, _DECLARED, None) or getattr(wrapper, "role", None)
    return role if isinstance(role, str) and role in ROLES else None


def declare(wrapper: gym.Env, role: str) -> None:
    setattr(wrapper, _DECLARED, role)


def arguments_of(wrapper: gym.Wrapper) -> dict[str, Any]:
    """Its own attributes, without those that every wrapper has or that we set."""
    return {name: value for name, value in vars(wrapper).items() if name not in _NOT_ITS_OWN}


def wrappers_of(env: gym.Env) -> list[Any]:
    """Innermost first, without those that we add."""
    return [each for each in layers(env)[-2::-1] if not isinstance(each, AddedWrapper)]


def sorted_out(env: gym.Env, observed: Mapping[int, Behaviour] = {}) -> list[Layer]:
    """The wrappers of `env`, innermost first. `observed` is what a probe found, by position; the
    wrappers remember it."""
    found: list[Layer] = []
    for index, wrapper in enumerate(wrappers_of(env)):
        cls, role = type(wrapper), declared_role(wrapper)
        if index in observed:
            setattr(wrapper, _OBSERVED, observed[index])
        behaviour = _behaviour_of(wrapper)
        is_scaled = any(each.is_for_training and each.behaviour.learns_rewards for each in found)
        helps = (
            behaviour.learns_rewards
            or only_helps(cls)
            or getattr(wrapper, "terminal_on_life_loss", False) is True
            # After a wrapper that scales rewards, it never sees the task's own.
            or (is_scaled and behaviour.changes_rewards and not _skips_frames(wrapper))
            or (cls.__name__ == _PART_OF_A_LIFE and bool(found) and found[-1].is_for_training)
        )
        follows_policy = behaviour.changes_observations and any(each.is_of_policy for each in found)
        is_of_policy = follows_policy or (behaviour.learns_observations and role != "task")
        is_of_policy |= getattr(wrapper, _DECLARED, None) == POLICY
        found.append(Layer(wrapper, behaviour, role == "training" if role else helps, is_of_policy))
    _refuse_mixed_roles(found)
    return found


def for_training(env: gym.Env, found: Sequence[Layer]) -> gym.Env:
    """`env` as it is, except that `info` also tells the task's rewards and episode ends."""
    first = next((k for k, each in enumerate(found) if each.is_for_training), None)
    if first is None or any(isinstance(each, Metered) for each in layers(env)):
        return env
    lowest = found[first].wrapper
    lowest.env = Meter(lowest.env)
    later = [each for each in found[first:] if not each.is_for_training]
    for each in later:
        pays = each.behaviour.changes_rewards and not _skips_frames(each.wrapper)
        if pays and not isinstance(each.wrapper, gym.RewardWrapper):
            warnings.warn(
                f"Its training curves leave out the rewards of {each.name}. To have them, put it "
                f"before {found[first].name}.",
                stacklevel=1,
            )
    return Metered(env, lowest.env, [each.wrapper for each in later])


def for_scoring(env: gym.Env, found: Sequence[Layer]) -> gym.Env:
    """`env` with the task's rewards and episode ends, and without the policy's own wrappers."""
    if not any(each.is_for_training or each.is_of_policy for each in found):
        return env
    env = found[0].wrapper.env
    kept = [each for each in found if not (each.is_of_policy or _can_be_dropped(each))]
    for is_for_training, run in groupby(kept, _still_changes_the_task):
        wrappers_in_run = [each.wrapper for each in run]
        if not is_for_training:
            env = stacked_on(env, wrappers_in_run)
            continue
        keeper = EpisodeKeeper(env)
        env = TaskEpisodes(stacked_on(keeper, wrappers_in_run), keeper)
    return env


def stacked_on(env: gym.Env, chosen: Sequence[Any]) -> gym.Env:
    for wrapper in chosen:
        wrapper.env, env = env, wrapper
    return env


def limit_episodes(env: gym.Env, steps: int) -> None:
    """Count the task's steps towards a horizon, even where a wrapper plays steps of its own."""
    in_training_only, lowest = False, None
    for layer in layers(env)[:-1]:
        if isinstance(layer, TaskEpisodes | EpisodeKeeper):
            in_training_only = isinstance(layer, TaskEpisodes)
            lowest = layer
        elif not in_training_only and _skips_frames(layer):
            break  # it is part of the task, so what lies beneath it counts something else
    if isinstance(lowest, EpisodeKeeper):
        lowest.step_limit = steps


def _behaviour_of(wrapper: gym.Env) -> Behaviour:
    seen = getattr(wrapper, _OBSERVED, Behaviour())
    return Behaviour(*map(max, known_behaviour(type(wrapper)), seen))


def _skips_frames(wrapper: gym.Env) -> bool:
    return _behaviour_of(wrapper).changes_actions and not only_changes(
        type(wrapper), gym.ActionWrapper
    )


def names_of(found: Sequence[Layer], chosen: Callable[[Layer], bool]) -> list[str]:
    """Without those that `gymnasium.make` adds, or that only watch."""
    return [
        each.name
        for each in found
        if chosen(each) and (type(each.wrapper) not in HARMLESS_WRAPPERS or each.is_for_training)
    ]


def _can_be_dropped(layer: Layer) -> bool:
    cls = type(layer.wrapper)
    does_nothing_else = cls in (wrappers.NormalizeReward, wrappers.TimeLimit)
    does_nothing_else |= only_changes(cls, gym.RewardWrapper) or layer.behaviour.only_sets_up
    return layer.is_for_training and does_nothing_else


def _still_changes_the_task(layer: Layer) -> bool:
    if layer.is_for_training and isinstance(layer.wrapper, wrappers.AtariPreprocessing):
        layer.wrapper.terminal_on_life_loss = False  # its reset would idle in mid-game
        return declared_role(layer.wrapper) == "training"
    return layer.is_for_training and not (
        keeps_the_task(type(layer.wrapper)) and layer.name != _PART_OF_A_LIFE
    )


def _refuse_mixed_roles(found: Sequence[Layer]) -> None:
    own = [each for each in found if each.is_of_policy]
    for each in own:
        if each.behaviour.hides_state:
            raise UserError(
                f"{each.name} learns from the observations, but not in its own attributes, so that "
                "cannot be stored with the policy. Keep its statistics in an attribute of the "
                "wrapper, or give it `role: task` if the policy does not need them."
            )
        defines_task = _defines_task(each.behaviour) and not each.is_for_training
        if defines_task or each.behaviour.changes_actions:
            cure = (
                "Split it in two, or give it `role: task` if the policy needs none of that."
                if each is own[0]
                else f"Put it before {own[0].name}."
            )
            raise UserError(
                f"{own[0].name} learns from the observations, so it is stored with the policy. "
                f"{each.name} cannot be, since it also changes actions, rewards or episodes. {cure}"
            )
