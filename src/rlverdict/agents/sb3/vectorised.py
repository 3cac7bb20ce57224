"""Environments declared the Stable-Baselines3 way, as Gymnasium environments and back again.

Everything but an SB3 algorithm sees one copy, with the episodes and rewards that SB3's `Monitor`
reports: for Atari, whole games and their real scores. The algorithm sees what was declared.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.env_util import make_atari_env, make_vec_env, unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from rlverdict.agents.sb3.arguments import built
from rlverdict.agents.sb3.pickling import picklable_env
from rlverdict.agents.sb3.spaces import ModelView
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.envs.making import registered_spec
from rlverdict.envs.metering import Step
from rlverdict.envs.simulators import repeatable, require_extra

_DECLARED = "declared_step"


class _Declared(NamedTuple):
    """A step as the declared wrappers give it. `last_observation` is None unless they end their
    episode, which may be only a life."""

    reward: float
    last_observation: Any
    truncated: bool


class _Tally(gym.Wrapper):
    """Adds up what the wrappers above it may clip or hide."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.reward = 0.0
        self.ending: tuple[float, bool, bool] | None = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.reward = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        step = _, reward, terminated, truncated, _ = self.env.step(action)
        self.reward += float(reward)
        if terminated or truncated:
            self.ending = self.ending or (self.reward, terminated, truncated)
        return step

    def take(self) -> tuple[float, bool, bool]:
        """The reward since the last call, and whether the episode terminated or was truncated."""
        taken, self.ending = self.ending, None
        if taken is None:
            taken, self.reward = (self.reward, False, False), 0.0
        return taken


class OneCopy(gym.Wrapper):
    """A vectorised environment of one copy, standing for `n_envs` of them.

    A `VecNormalize` is taken off and kept as a pickle in `normaliser`, since its statistics are
    learnt and so belong to the agent.
    """

    def __init__(self, venv: VecEnv, n_envs: int) -> None:
        self.n_envs, self.normaliser = n_envs, None
        if isinstance(venv, VecNormalize):
            self.normaliser, venv = pickle.dumps(venv), venv.venv
        inner = venv.unwrapped
        if unwrap_vec_normalize(venv) is not None:
            raise UserError("VecNormalize must be the last of the wrappers; move it there.")
        if not isinstance(inner, DummyVecEnv) or inner.num_envs != 1:
            raise UserError("a vectorised constructor must make a DummyVecEnv of `n_envs` copies.")
        inner.envs[0] = repeatable(inner.envs[0])
        if monitor := unwrap_wrapper(inner.envs[0], Monitor):
            monitor.env = self._tally = _Tally(monitor.env)
        else:
            inner.envs[0] = self._tally = _Tally(inner.envs[0])
        super().__init__(inner.envs[0])
        self.observation_space, self.action_space = venv.observation_space, venv.action_space
        self._venv = venv
        self._next_start: Any = None  # a vectorised environment resets itself

    @property
    def only_for_sb3(self) -> list[str]:
        """What was declared, but reaches no other agent."""
        parts = {
            "n_envs": self.n_envs > 1,
            "VecNormalize": self.normaliser,
            "clipped rewards": unwrap_wrapper(self.env, ClipRewardEnv),
            "episodic lives": unwrap_wrapper(self.env, EpisodicLifeEnv),
        }
        return [name for name, is_declared in parts.items() if is_declared]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, self._next_start = self._next_start, None
        if observation is None or seed is not None or options:
            if lives := unwrap_wrapper(self.env, EpisodicLifeEnv):
                lives.was_real_done = True  # type: ignore[attr-defined]
            if seed is not None:
                self._venv.seed(seed)
            self._venv.set_options(options)
            observation, self._tally.ending = _first(self._venv.reset()), None
        return observation, {}

    def step(self, action: Any) -> Step:
        observations, rewards, _, (info,) = self._venv.step(np.asarray([action]))
        observation, last = _first(observations), info.pop("terminal_observation", None)
        info[_DECLARED] = _Declared(float(rewards[0]), last, info["TimeLimit.truncated"])
        reward, terminated, truncated = self._tally.take()
        if info["TimeLimit.truncated"] and not terminated:
            truncated = True  # by a time limit above the tally
        if terminated or truncated:
            self._next_start, observation = observation, last
        return observation, reward, terminated, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_venv": picklable_env(self._venv)}


class _AsDeclared(gym.Wrapper):
    """Gives an algorithm the rewards and episode ends that a `OneCopy` set aside."""

    next_life: Any = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, self.next_life = self.next_life, None
        return self.env.reset(**kwargs) if observation is None else (observation, {})

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        declared = info.pop(_DECLARED, None)
        if declared is None:
            return observation, reward, terminated, truncated, info
        if declared.last_observation is not None:
            self.next_life = None if terminated or truncated else observation
            observation = declared.last_observation
            terminated, truncated = not declared.truncated, declared.truncated
        return observation, declared.reward, terminated, truncated, info


def one_copy_in(env: gym.Env) -> OneCopy | None:
    found = unwrap_wrapper(env, OneCopy)
    return found if isinstance(found, OneCopy) else None


def for_training(envs: Sequence[gym.Env]) -> VecEnv:
    """The copies side by side, as they were declared."""
    venv = DummyVecEnv([_maker(ModelView(_AsDeclared(Monitor(env)))) for env in envs])
    declared = one_copy_in(envs[0])
    if declared is None or declared.normaliser is None:
        return venv
    normaliser = pickle.loads(declared.normaliser)
    normaliser.set_venv(venv)
    return normaliser


def vectorise(env: gym.Env) -> VecEnv:
    return DummyVecEnv([_maker(Monitor(env))])


def constructor_arguments(constructor: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of one of SB3's constructors, for a single copy in this process."""
    if constructor not in (make_vec_env, make_atari_env):
        return dict(params)
    if params.get("monitor_dir"):
        raise SettingError(("monitor_dir",), "each run records its own episodes; remove this.")
    arguments = built(params) | {"vec_env_cls": None, "vec_env_kwargs": None}
    if constructor is make_atari_env:
        require_extra(f"{constructor.__module__}.make_atari_env", "make_atari_env")
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if isinstance(env_id := arguments.get("env_id"), str):
        with under_key("env_id"):
            arguments["env_id"] = registered_spec(env_id).id
    return arguments


def _maker(env: gym.Env) -> Callable[[], gym.Env]:
    return lambda: env


def _first(observations: Any) -> Any:
    """A copy of the first environment's observation, since wrappers reuse their arrays."""
    if isinstance(observations, Mapping):
        return {key: _first(part) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(map(_first, observations))
    return observations[0].copy()
