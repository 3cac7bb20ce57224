"""An environment's entry in one of RL Zoo's hyperparameter files, as an agent's settings."""

import ast
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.agents.sb3.detection import is_algorithm
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.common.numbers import parse_number
from rlverdict.common.wording import listed
from rlverdict.config.built_ins import agent_class_named
from rlverdict.config.document import Section, located, plain
from rlverdict.config.environment import Component, EnvSpec, short_name
from rlverdict.config.yaml_file import read_yaml
from rlverdict.envs.making import registered_spec
from rlverdict.envs.simulators import is_installed, require_extra

_ACTIVATIONS = ("Tanh", "ReLU", "ELU", "GELU", "LeakyReLU", "SiLU", "Mish", "Sigmoid", "Softplus")
_NAMES = {
    **{f"nn.{name}": f"torch.nn.{name}" for name in _ACTIVATIONS},
    **{f"optim.{name}": f"torch.optim.{name}" for name in ("Adam", "AdamW", "RMSprop", "SGD")},
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "HerReplayBuffer": "stable_baselines3.HerReplayBuffer",
}
_WRITTEN_IN_PYTHON = ("policy_kwargs", "replay_buffer_kwargs", "replay_buffer_class", "normalize")
_BELONG_ELSEWHERE = {
    "env_kwargs": "Give these as the environment's `params`.",
    "callback": "Give it as the agent's fit_kwargs.callback.",
    "monitor_kwargs": "Each run records its own episodes.",
}
_NOISES = {"normal": "normal", "ornstein-uhlenbeck": "ornstein_uhlenbeck"}
_ATARI_WRAPPERS = {"AtariWrapper", "AtariPreprocessing"}
# With these values, a setting that our agents lack asks for what they do anyway.
_AS_OURS = {
    "policy": ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"),
    "n_envs": (1,),
    "use_sde": (False,),
    "use_sde_at_warmup": (False,),
    "sde_sample_freq": (-1,),
    "optimize_memory_usage": (False,),
}
# Our networks, and the keys of `net_arch` that stand for each.
_NETWORKS = {"policy_net": "pi", "value_net": "vf", "q_net": "qf"}


def zoo_settings(
    file: Path, env_id: str, agent_class: Any, task: EnvSpec | None = None
) -> dict[str, Any]:
    """The entry's `init_kwargs`, `budget` and `wrappers`, as plain data.

    `task` is the environment that the wrappers will go on. An Atari game must not skip or stack
    its frames twice.
    """
    entries = read_yaml(file)
    env_id = env_id.rpartition(":")[2]
    name = _entry_name(entries, env_id, file)
    try:
        with under_key(name):
            if not isinstance(entries[name], Section):
                raise UserError("should be a mapping of hyperparameters.")
            entry = plain(entries[name])
            budget, wrappers = _take_budget(entry), _take_wrappers(entry)
            if _is_atari(env_id):
                wrappers = _skipping_once(wrappers, entry, task or EnvSpec.parse(env_id))
            arguments = _arguments(entry)
            if ours := _class_unless_sb3(agent_class):
                arguments = _for_ours(arguments, ours)
    except SettingError as error:
        raise located(error, entries, file) from None
    return {"init_kwargs": arguments, "budget": budget, "wrappers": wrappers}


def _entry_name(entries: Section, env_id: str, file: Path) -> str:
    if env_id in entries:
        return env_id
    if "atari" in entries and _is_atari(env_id):
        return "atari"
    if "default" not in entries:
        hint = did_you_mean(env_id, map(str, entries))
        raise UserError(f"{file}: there is no entry for {env_id}, and no `default`. {hint}".strip())
    problem = f"{file.name} has no entry for {env_id}, which therefore gets the entry `default`."
    warnings.warn(f"{problem} {did_you_mean(env_id, map(str, entries))}".strip(), stacklevel=1)
    return "default"


def _is_atari(env_id: str) -> bool:
    with suppress(UserError):
        return "AtariEnv" in str(registered_spec(env_id).entry_point)
    return False


def _take_budget(entry: dict[str, Any]) -> dict[str, int] | None:
    if "n_timesteps" not in entry:
        return None
    try:
        return {"steps": Budget.parse({"steps": entry.pop("n_timesteps")}).amount}
    except SettingError as error:
        raise SettingError(("n_timesteps",), error.problem) from None


def _take_wrappers(entry: dict[str, Any]) -> list[dict[str, Any]]:
    wrappers = []
    for key in ("env_wrapper", "vec_env_wrapper"):
        given = entry.pop(key, None) or []
        with under_key(key):
            parts = [Component.parse(w) for w in (given if isinstance(given, list) else [given])]
            # Gymnasium has since moved its wrappers between modules.
            names = [
                re.sub(r"^(gymnasium\.wrappers)\.[a-z_]+(?=\.[A-Z])", r"\1", str(p.constructor))
                for p in parts
            ]
            for name in names:
                require_extra(name)
            packages = dict.fromkeys(name.partition(".")[0] for name in names)
            if absent := [f"'{package}'" for package in packages if not is_installed(package)]:
                raise UserError(f"needs a package that is not installed: {listed(absent)}.")
        wrappers += [
            {"constructor": n, "params": p.params} for n, p in zip(names, parts, strict=True)
        ]
    return wrappers


def _skipping_once(
    wrappers: list[dict[str, Any]], entry: dict[str, Any], task: EnvSpec
) -> list[dict[str, Any]]:
    """The Zoo's entry is written for a game that shows every frame."""
    present = {short_name(wrapper.constructor) for wrapper in task.wrappers}
    if present & {"FrameStackObservation", "VecFrameStack"}:
        entry.pop("frame_stack", None)
    own = [wrapper for wrapper in wrappers if short_name(wrapper["constructor"]) in _ATARI_WRAPPERS]
    if present & _ATARI_WRAPPERS:
        return [wrapper for wrapper in wrappers if wrapper not in own]
    if task.id and (registered_spec(task.id).kwargs | task.params).get("frameskip") != 1:
        for wrapper in own:
            wrapper["params"].setdefault("frame_skip", 1)
    return wrappers


def _arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """As our adapter of Stable-Baselines3 takes them."""
    arguments: dict[str, Any] = {}
    for key, value in entry.items():
        with under_key(key):
            if key in _BELONG_ELSEWHERE:
                raise UserError(f"cannot be taken from this file. {_BELONG_ELSEWHERE[key]}")
            if key in _WRITTEN_IN_PYTHON and isinstance(value, str):
                arguments[key] = _python_value(value)
            elif isinstance(value, str) and value.startswith("lin_"):
                if (first := parse_number(value.removeprefix("lin_"))) is None:
                    raise UserError(f"should be such as lin_3e-4, but found '{value}'.")
                arguments |= {key: first, f"{key}_schedule": "linear"}
            elif key == "noise_type":
                if str(value).strip() not in _NOISES:
                    raise UserError(f"unknown noise '{value}'. Choose from: {', '.join(_NOISES)}.")
                arguments["action_noise"] = _NOISES[value.strip()]
            else:
                arguments["action_noise_std" if key == "noise_std" else key] = value
    match arguments.get("policy_kwargs"):
        case {"net_arch": [dict() as widths]}:  # as older files have it
            arguments["policy_kwargs"]["net_arch"] = widths
    return arguments


def _python_value(text: str) -> Any:
    """Reads literals, `dict(key=value)` and a few names. Nothing is evaluated."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name("dict"), args=[]) if all(k.arg for k in node.keywords):
                return {keyword.arg: value_of(keyword.value) for keyword in node.keywords}
            case ast.Dict() if None not in node.keys:
                pairs = zip(node.keys, node.values, strict=True)
                return {ast.literal_eval(key): value_of(value) for key, value in pairs if key}
            case ast.List():
                return [value_of(item) for item in node.elts]
            case ast.Name() | ast.Attribute():
                name = re.sub(r"^(th|torch)\.", "", ast.unparse(node))
                if name not in _NAMES:
                    cure = "Write a mapping instead, with the full dotted name."
                    raise UserError(f"the name '{ast.unparse(node)}' is not known. {cure}")
                return _NAMES[name]
        return ast.literal_eval(node)

    try:
        return value_of(ast.parse(text.strip(), mode="eval").body)
    except UserError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UserError("may hold only numbers, text, lists and dict(key=value).") from None


def _class_unless_sb3(agent_class: Any) -> Any:
    """None for an algorithm of Stable-Baselines3, which is not imported just to learn that."""
    if str(agent_class).startswith(("stable_baselines3.", "sb3_contrib.")):
        return None
    cls = agent_class_named(agent_class)
    if not (is_algorithm(cls) or hasattr(cls, "Settings")):
        raise UserError("only a built-in agent or a Stable-Baselines3 class can take it.")
    return None if is_algorithm(cls) else cls


def _for_ours(arguments: dict[str, Any], cls: Any) -> dict[str, Any]:
    known = {*cls.Settings.model_fields, *cls.Settings.other_spellings}
    ours: dict[str, Any] = {}
    lacking: list[str] = []
    for key, value in arguments.items():
        match key, value:
            case "policy_kwargs", dict():
                for name, setting in value.items():
                    if not _put_policy_setting(ours, name, setting, known):
                        lacking.append(f"policy_kwargs.{name}: {setting}")
            case "use_rms_prop", _ if "optimizer" in known:
                ours["optimizer"] = "rmsprop" if value else "adam"
            case "train_freq", [steps, "step"] if key in known:
                ours[key] = steps
            case "train_freq", [1, "episode"] if key in known:
                ours[key] = "episode"
            case "normalize", dict() if value.keys() <= {"norm_obs", "norm_reward"} and (
                value.get("norm_obs", True) == value.get("norm_reward", True)
            ):
                ours[key] = value.get("norm_obs", True)
            case _ if key in known and not isinstance(value, list | dict):
                ours[key] = value
            case _ if value not in _AS_OURS.get(key, ()):
                lacking.append(f"{key}: {value}")
    if lacking:
        raise UserError(
            f"{cls.__name__} has no setting for {listed((f'`{each}`' for each in lacking), None)}. "
            "Use the Stable-Baselines3 class, or a copy of the file without that."
        )
    return ours


def _put_policy_setting(ours: dict[str, Any], name: str, value: Any, known: set[str]) -> bool:
    """False if the agent lacks it."""
    networks = {
        f"{net}_kwargs": part for net, part in _NETWORKS.items() if f"{net}_kwargs" in known
    }
    if name == "net_arch" and isinstance(value, list):
        value = dict.fromkeys(networks.values(), value)
    if name == "net_arch" and isinstance(value, dict) and value.keys() <= {*networks.values()}:
        for setting, part in networks.items():
            ours.setdefault(setting, {})["hidden_sizes"] = list(value.get(part, []))
    elif name == "activation_fn" and value in ("torch.nn.Tanh", "torch.nn.ReLU", "torch.nn.ELU"):
        for setting in networks:
            ours.setdefault(setting, {})["activation"] = short_name(value).lower()
    elif name in ("log_std_init", "ortho_init", "n_critics") and name in known:
        ours[name] = value
    else:
        return False
    return bool(networks)
