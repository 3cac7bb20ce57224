"""The simulators that other packages provide: finding them by id, and making them fit for runs."""

import importlib
import re
import warnings
import zlib
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlverdict.common.errors import UserError, missing_extra
from rlverdict.envs.emulator import RecordedEmulator
from rlverdict.envs.layers import layers

STEP_LIMIT = 10_000
"""Of MinAtar's games, which have none, and of BabyAI's levels, which work out a lower one."""

# For the start of a dotted name: our extra, and the modules that the extra installs.
_EXTRAS = {
    "stable_baselines3": ("sb3", ["stable_baselines3"]),
    "sb3_contrib": ("sb3", ["sb3_contrib"]),
    "gymnasium.envs.mujoco": ("mujoco", ["mujoco", "imageio"]),
    "gymnasium.envs.box2d": ("box2d", ["Box2D", "pygame"]),
    "gymnasium.wrappers.AtariPreprocessing": ("atari", ["cv2"]),
    "stable_baselines3.common.atari_wrappers.AtariWrapper": ("atari", ["cv2"]),
    "stable_baselines3.common.env_util.make_atari_env": ("atari", ["ale_py", "cv2"]),
    "ale_py": ("atari", ["ale_py"]),
    "minatar": ("minatar", ["minatar"]),
    "minigrid": ("minigrid", ["minigrid"]),
}
# The package that registers the ids of each form.
_REGISTRARS = {
    r"ALE/.*|\w+NoFrameskip-v\d": "ale_py",
    r"MinAtar/.*": "minatar",
    r"(MiniGrid|BabyAI)-.*": "minigrid",
    r"\w+Bullet\w*Env-v\d": "pybullet_envs_gymnasium",
    r"Fetch(Reach|Push|Slide|PickAndPlace)\w*-v\d": "gymnasium_robotics",
    r"donkey-.*": "gym_donkeycar",
}
_MISSION_FEATURES = 256
_LARGEST_MINIGRID_CODE = 10


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def require_extra(dotted_name: Any, purpose: str | None = None) -> None:
    """Refuses a name that needs one of our extras, unless that is installed."""
    name = dotted_name.replace(":", ".") + "." if isinstance(dotted_name, str) else ""
    for start, (extra, modules) in _EXTRAS.items():
        if name.startswith(f"{start}.") and not all(map(is_installed, modules)):
            raise missing_extra(purpose or dotted_name, extra)


def register_family(env_id: str) -> None:
    """Import the well-known package, if there is one, that registers ids such as this."""
    found = (package for form, package in _REGISTRARS.items() if re.fullmatch(form, env_id, re.I))
    package = next(found, None)
    if package is None and re.fullmatch(r"\w+-v[04]", env_id) and is_installed("ale_py"):
        package = "ale_py"  # as in Pong-v4
    if package is None:
        return
    require_extra(package, env_id)
    if not is_installed(package):
        raise UserError(f"{env_id} needs the package '{package}', which is not installed.")
    importlib.import_module(package)
    if package == "minatar" and "MinAtar/Breakout-v0" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()


def redirect_warnings(entry_point: Any) -> None:
    """MuJoCo would write them to a file in the current folder. This way a run records them."""
    if str(entry_point).startswith("gymnasium.envs.mujoco."):
        import mujoco

        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_warn_for_mujoco)


def _warn_for_mujoco(text: str) -> None:
    if "is deprecated" not in text:  # of Gymnasium's own models, which users cannot change
        warnings.warn(f"MuJoCo: {text}", stacklevel=1)


def own_step_limit(core: Any) -> int | None:
    """The most steps of an episode, for simulators that keep count by themselves."""
    if _is_from(core, "minigrid"):
        return core.max_steps if getattr(core, "fixed_max_steps", True) else STEP_LIMIT
    if _is_from(core, "ale_py"):
        return -(-core.ale.getInt("max_num_frames_per_episode") // int(np.min(core._frameskip)))
    return None


def repeatable(env: gym.Env) -> gym.Env:
    """With what Atari needs to resume exactly, and MinAtar to give one result for one seed."""
    core: Any = env.unwrapped
    if _is_from(core, "ale_py") and not isinstance(core.ale, RecordedEmulator):
        core.ale = RecordedEmulator(core.ale)
    if _is_from(core, "minatar"):
        present = set(map(type, layers(env)))
        if SeededMinAtar not in present:
            env = SeededMinAtar(env)
        if gym.wrappers.TimeLimit not in present:
            env = gym.wrappers.TimeLimit(env, STEP_LIMIT)
    return env


def prepared(env: gym.Env) -> gym.Env:
    """The last step in making an environment, after all its wrappers. It is safe to repeat."""
    if not isinstance(env, gym.Env):
        return env
    space = getattr(env, "observation_space", None)
    if isinstance(space, spaces.Dict) and _is_from(space.spaces.get("mission"), "minigrid"):
        parts = {**space.spaces, "mission": Mission(space["mission"])}
        view: int = getattr(env.unwrapped, "agent_view_size", 0)
        if "image" in parts and parts["image"].shape == (view, view, 3):
            # These are codes of objects, which a network must not take for dark pixels.
            codes: Any = parts["image"].dtype
            parts["image"] = spaces.Box(0, _LARGEST_MINIGRID_CODE, (view, view, 3), codes)
        env.observation_space = spaces.Dict(parts)
    return repeatable(env)


def _is_from(value: Any, package: str) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in type(value).__mro__)


class SeededMinAtar(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """MinAtar's last action can stick across a reset. After a seeded reset it cannot."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            core: Any = self.unwrapped
            gym.Env.reset(core, seed=seed)  # seeds `np_random`, for wrappers that draw from it
            core.game.last_action = 0
        return self.env.reset(seed=seed, options=options)


class Mission(gym.Space[str]):
    """MiniGrid's instructions. They stay text, but `gymnasium.spaces.flatten` makes numbers of
    them: each word, with its position, sets one of 256 features, chosen by a hash."""

    def __init__(self, texts: gym.Space[str]) -> None:
        super().__init__()
        self.texts = texts

    @property
    def is_np_flattenable(self) -> bool:
        return True

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return self.texts.sample()

    def seed(self, seed: int | None = None) -> Any:
        return self.texts.seed(seed)

    def contains(self, x: Any) -> bool:
        return self.texts.contains(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mission)

    def __repr__(self) -> str:
        return "Mission()"


def _mission_features(space: Mission, text: str) -> NDArray[np.float32]:
    features = np.zeros(_MISSION_FEATURES, np.float32)
    for position, word in enumerate(text.split()):
        features[zlib.crc32(f"{position} {word}".encode()) % _MISSION_FEATURES] = 1
    return features


spaces.flatten.register(Mission, _mission_features)
spaces.flatdim.register(Mission, lambda space: _MISSION_FEATURES)
spaces.flatten_space.register(Mission, lambda space: spaces.Box(0, 1, (_MISSION_FEATURES,)))
