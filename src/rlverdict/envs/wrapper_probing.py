"""What a user's wrapper does, found by showing it the same short episode many times."""

import copy
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from rlverdict.envs.layers import AddedWrapper
from rlverdict.envs.metering import Step, as_number
from rlverdict.envs.roles import Behaviour, is_known, only_changes, wrappers_of
from rlverdict.envs.wrapper_state import set_state, state_of

_STEPS = 16
_GAIN = -1000.0
_REPLAYS = 64  # a wrapper may wait for a thousand steps before it applies its statistics


class _Tape(AddedWrapper):
    """Records one episode, and later plays it back without touching the environment."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.is_recording = True
        self.start: Any = None
        self.steps: list[Step] = []
        self.asked: list[Any] = []
        self.gain = 1.0
        self.is_bypassed = False

    @property
    def unwrapped(self) -> gym.Env:
        self.is_bypassed = True
        return self.env.unwrapped

    def set_wrapper_attr(self, *args: Any, **kwargs: Any) -> Any:
        self.is_bypassed = True
        return self.env.set_wrapper_attr(*args, **kwargs)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if self.is_recording:
            self.start, self.steps = _copied(self.env.reset(**kwargs)), []
        self.asked = []
        return _amplified(_copied(self.start), self.gain)

    def step(self, action: Any) -> Step:
        if self.is_recording:
            observation, reward, *rest = self.env.step(action)
            # Where rewards are rare, a wrapper that scales them would otherwise not show it.
            self.steps.append(
                _copied((observation, as_number(reward) + 1.5 + len(self.steps) % 3, *rest))
            )
        self.asked.append(copy.deepcopy(action))
        return _amplified(_copied(self.steps[(len(self.asked) - 1) % len(self.steps)]), self.gain)


def observed_behaviour(env: gym.Env) -> dict[int, Behaviour]:
    """Of the wrappers whose class is not known, by position. `env` is of no use afterwards."""
    unknown = {k: each for k, each in enumerate(wrappers_of(env)) if not is_known(type(each))}
    first_states = {k: state_of(each) for k, each in unknown.items()}
    tapes = {}
    for index, wrapper in unknown.items():
        wrapper.env = tapes[index] = _Tape(wrapper.env)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(_STEPS):
        if any(env.step(env.action_space.sample())[2:4]):
            break
    found = {}
    for index, wrapper in unknown.items():
        tapes[index].is_recording = False
        with suppress(Exception):
            found[index] = seen = _behaviour(wrapper, tapes[index], first_states[index])
            if not seen.changes_actions and _only_sets_up(wrapper, tapes[index]):
                found[index] = seen._replace(only_sets_up=True)
    return found


def _only_sets_up(wrapper: gym.Wrapper, tape: _Tape) -> bool:
    """Whether it acts only at a reset, or else reaches the bare environment then, and shows in its
    steps what it is shown."""
    spaces = [(each.observation_space, each.action_space) for each in (wrapper, tape)]
    if spaces[0] != spaces[1] or hasattr(wrapper, "action_masks"):
        return False
    if only_changes(type(wrapper), gym.Wrapper):
        return True
    tape.gain, tape.is_bypassed = _GAIN, False
    for _ in range(_REPLAYS):  # it may move on to another level only now and then
        wrapper.reset()
    if not tape.is_bypassed or isinstance(wrapper, gym.ActionWrapper | gym.ObservationWrapper):
        return False
    for beneath in (_amplified(step, _GAIN) for step in tape.steps):
        observation, _, terminated, truncated, info = wrapper.step(wrapper.action_space.sample())
        masks = (each.get("action_mask") for each in (info, beneath[-1]))
        if not (_same(observation, beneath[0]) and _same(*masks)):
            return False
        if terminated or truncated:
            break
    return True


def _behaviour(wrapper: gym.Wrapper, tape: _Tape, first_state: dict[str, Any]) -> Behaviour:
    """A wrapper learns if what it gives drifts over the replays, or after one with far larger
    values, by much more than from one replay to the next. Noise does not, nor does a memory of
    the last step or two."""
    space = copy.deepcopy(wrapper.action_space)
    space.seed(0)
    actions = [space.sample() for _ in tape.steps]

    def replay(gain: float = 1) -> _Replay:
        tape.gain = gain
        given = [_copied((wrapper.reset()[0], 0, False, False, {}))]
        while len(given) <= len(actions) and not any(given[-1][2:4]):
            given.append(_copied(wrapper.step(copy.deepcopy(actions[len(given) - 1]))))
        return _Replay.of(given)

    def differences(gain: float) -> list[bool]:
        given = replay(gain)
        steps = [(tape.start[0], 0, False, False, {}), *tape.steps][: len(given.rewards)]
        beneath = _Replay.of([_amplified(step, gain) for step in steps])
        return [not _same(a, b) for a, b in zip(given, beneath, strict=True)]

    set_state(wrapper, first_state)
    early, changes_actions = [replay()], not _same(tape.asked, actions[: len(tape.asked)])
    changes_actions |= len(tape.asked) != len(early[0].rewards) - 1
    early.append(replay())
    late = [replay() for _ in range(_REPLAYS)][-_REPLAYS // 4 :]
    noise = np.max([a.distance(b) for a, b in pairwise(late)], axis=0)

    def differs(other: _Replay, skip: int = 0) -> Any:
        return other.distance(late[-1], skip) > 10 * noise + 1e-9

    state, changes = state_of(wrapper), differences(1)
    learns = differs(early[0], skip=3) | differs(early[1])
    hides_state = False
    with suppress(Exception):  # it may refuse such values
        changes = list(map(max, changes, differences(_GAIN)))  # a clip shows only now
        replay()
        is_moved = differs(replay())
        set_state(wrapper, state)
        learns, hides_state = learns | is_moved, bool(is_moved[0] and differs(replay())[0])
    return Behaviour(
        changes_observations=bool(learns[0] or changes[0]),
        learns_observations=bool(learns[0]),
        learns_rewards=bool(learns[1]),
        changes_rewards=bool(learns[1] or changes[1]),
        changes_ends=changes[2],
        changes_actions=changes_actions,
        hides_state=hides_state,
    )


class _Replay(NamedTuple):
    observations: list[Any]
    rewards: list[float]
    ends: list[tuple[bool, bool]]

    @classmethod
    def of(cls, steps: list[Any]) -> "_Replay":
        ends = [(bool(step[2]), bool(step[3])) for step in steps]
        return cls([step[0] for step in steps], [as_number(step[1]) for step in steps], ends)

    def distance(self, other: "_Replay", skip: int = 0) -> NDArray[np.float64]:
        """The largest gap between observations, and between rewards, after `skip` steps."""
        parts = (
            zip(a[skip:], b[skip:], strict=False) for a, b in zip(self[:2], other[:2], strict=True)
        )
        return np.array([max((_gap(*pair) for pair in part), default=0) for part in parts])


def _gap(one: Any, other: Any) -> float:
    if isinstance(one, dict):
        one, other = tuple(one.values()), tuple(other.values())
    if isinstance(one, tuple):
        return max(map(_gap, one, other), default=0)
    try:
        return float(np.nanmax(np.abs(np.asarray(one, float) - np.asarray(other, float))))
    except (TypeError, ValueError):  # text, say
        return float(not _same(one, other))


def _amplified(value: Any, gain: float) -> Any:
    """With every real number in an answer, other than in its `info`, multiplied."""

    def amplified(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: amplified(each) for key, each in part.items()}
        if isinstance(part, tuple):
            return tuple(map(amplified, part))
        is_real = (
            isinstance(part, float | np.floating | np.ndarray) and np.result_type(part).kind == "f"
        )
        return part * gain if is_real else part

    return value if gain == 1 else (*map(amplified, value[:-1]), value[-1])


def _copied(answer: Any) -> Any:
    """An `info` may hold what cannot be copied."""
    return *copy.deepcopy(tuple(answer[:-1])), dict(answer[-1])


def _same(one: Any, other: Any) -> bool:
    return data_equivalence(one, other, exact=True)
