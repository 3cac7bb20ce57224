"""reference.md: a table for each model."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docs.generate.fields import built_in_agents, description
from rlverdict.agents.base import Agent
from rlverdict.agents.bonuses.bonus import BonusRecipe
from rlverdict.agents.bonuses.counters import DiscreteCounterSettings
from rlverdict.agents.bonuses.online_counter import OnlineCounterSettings
from rlverdict.agents.bonuses.rnd import RNDSettings
from rlverdict.agents.budget import Budget
from rlverdict.agents.deep.networks import MLPShape
from rlverdict.common.model import FrozenModel
from rlverdict.config.agent import AgentSpec, PerEnv
from rlverdict.config.environment import Component, Normalisation, TaskSpec
from rlverdict.config.models import CheckpointSpec, Experiment
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.config.options import RunOptions
from rlverdict.config.slurm import SlurmOptions
from rlverdict.config.source import LogSettings, Source
from rlverdict.config.tuning import Range, TuningSpec
from rlverdict.stats.settings import Metric, Reported, StatisticsSettings

_HEAD = """# Every setting

Every key of [an experiment file](experiment.md), every [option](#options) of a command, and every
setting of the [built-in agents](#built-in-agents).

<!-- `python -m docs.generate` writes this page from the models' docstrings, so edit those. -->
"""
_BLOCKS: Mapping[type[FrozenModel], tuple[str, str]] = {
    Experiment: ("Experiment", "Only `train_env` (or `envs`), `agents` and a budget are required."),
    AgentSpec: ("Agent", "An entry of `agents`. It has [short forms](experiment.md#agents)."),
    PerEnv: ("Per-environment", "An entry of an agent's `per_env`."),
    LogSettings: ("Logs", "A [script](scripts.md)'s `logs`."),
    TaskSpec: (
        "Environment",
        "It has [short forms](experiment.md#environments). The keys from `normalise` on belong to "
        "the experiment's `train_env` and to the entries of `envs`.",
    ),
    Normalisation: ("Normalisation", "Scores become (score − low) / (high − low)."),
    Component: ("Component", "Also written `name` or `{name: params}`."),
    Budget: ("Budget", "Give one of the two."),
    TuningSpec: ("Tuning", "See [tuning](tuning.md)."),
    Range: ("Range", "An entry of an agent's [`search`](tuning.md#the-space)."),
    StatisticsSettings: ("Statistics", "See [reading a verdict](verdicts.md)."),
    Metric: ("Metric", "An entry of `statistics.metrics`."),
    Reported: ("Reported", "An entry of `statistics.reported`."),
    CheckpointSpec: ("Checkpoint", "See [checkpoints](results.md#checkpoints)."),
    Source: ("Source", "An entry of `published`, or the `--params` of [`analyse`](analyse.md)."),
    OffPolicySpec: ("Off-policy", "See [off-policy studies](offpolicy.md)."),
    RunOptions: (
        "Options",
        "These go in [`--params`](pipelines.md#--params), and never change a score.",
    ),
    SlurmOptions: ("Slurm", "The keys of `slurm`; see [clusters](clusters.md#slurm)."),
}
_FAMILIES = (
    ("random",),
    ("value_iteration", "mbqvi"),
    ("q_learning",),
    ("ucbvi", "optql", "lsvi_ucb", "adaptive_ql"),
    ("rs_ucbvi", "rs_kernel_ucbvi"),
    ("ppo", "a2c"),
    ("pqn",),
    ("dqn", "sac", "td3"),
    ("ace",),
)
_PARTS: Sequence[tuple[str, str, Mapping[str, type[FrozenModel]]]] = (
    (
        "Default network",
        "The keys of a deep agent's `…_net_kwargs`. Each agent has "
        "[defaults of its own](agents.md#networks).",
        {"PPO's default": MLPShape},
    ),
    (
        "Exploration bonus",
        "The keys of `uncertainty_estimator_kwargs`; see [bonuses](agents.md#exploration-bonuses).",
        {"Default": BonusRecipe},
    ),
    (
        "Estimators",
        "The keys of the inner `uncertainty_estimator_kwargs`.",
        {
            "`discrete_counter`": DiscreteCounterSettings,
            "`online_discretization_counter`": OnlineCounterSettings,
            "`rnd`": RNDSettings,
        },
    ),
)
_PLAIN_TYPES = {bool: "true or false", int: "integer", float: "number", str: "text", Path: "path"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def reference_page() -> str:
    return "\n".join([_HEAD, *_sections()])


def _sections() -> Iterator[str]:
    for model, (title, lead) in _BLOCKS.items():
        yield f"## {title}\n\n{lead}\n\n{_table({'Default': model})}"
    yield (
        "## Built-in agents\n\nThese go in `init_kwargs`. A dash means that the agent has no such "
        'setting. "Tuned over" is the space used when an agent has no `search`.\n'
    )
    agents = built_in_agents()
    unplaced = agents.keys() - {name for family in _FAMILIES for name in family}
    for family in (*_FAMILIES, *((name,) for name in sorted(unplaced))):
        table = _table({f"`{name}`": agents[name].Settings for name in family})
        spaces = [_search_space(name, agents[name]) for name in family]
        yield "\n".join([f"### {', '.join(family)}\n", table, *filter(None, spaces)])
    for title, lead, models in _PARTS:
        yield f"### {title}\n\n{lead}\n\n{_table(models)}"


def _table(models: Mapping[str, type[FrozenModel]]) -> str:
    """A column of defaults for each model."""
    rows = [["Key", "Value", *models, "Meaning"], ["---"] * (len(models) + 3)]
    for key in dict.fromkeys(key for model in models.values() for key in model.model_fields):
        owners = {title: model for title, model in models.items() if key in model.model_fields}
        others = [a for m in owners.values() for a, own in m.other_spellings.items() if own == key]
        names = " or ".join(f"`{name}`" for name in dict.fromkeys([key, *others]))
        defaults = [_default(owners[t], key) if t in owners else "–" for t in models]
        value = _value(next(iter(owners.values())).model_fields[key])
        rows.append([names, value, *defaults, _meaning(owners, key)])
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in row)} |\n" for row in rows)


def _meaning(owners: Mapping[str, type[FrozenModel]], key: str) -> str:
    titles = defaultdict(list)
    for title, model in owners.items():
        titles[description(model, key)].append(title)
    texts = [f"{', '.join(whose)}: {text}" for text, whose in titles.items()]
    meaning = " ".join(texts if len(titles) > 1 else titles)
    return re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", meaning)  # not emphasis


def _default(model: type[FrozenModel], key: str) -> str:
    field = model.model_fields[key]
    if field.is_required():
        return "" if (model, key) == (Experiment, "name") else "required"  # the loader names it
    default = field.get_default(call_default_factory=True)
    return "" if isinstance(default, BaseModel) or default in (None, "", {}, ()) else _yaml(default)


def _yaml(value: Any) -> str:
    def spelt(value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(spelt, value))}]"
        if isinstance(value, float):
            return ".inf" if math.isinf(value) else f"{value:g}".replace("e-0", "e-")
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)

    return f"`{spelt(value)}`"


def _value(field: FieldInfo) -> str:
    bounds = [
        f"{sign} {_yaml(getattr(constraint, name)).strip('`')}"
        for constraint in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(constraint, name)
    ]
    return f"{_kind(field.annotation)} {', '.join(bounds)}".strip()


def _kind(annotation: Any) -> str:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(members[0])
    if origin in (Union, UnionType):
        kinds = dict.fromkeys(filter(None, map(_kind, members)))
        implied = {"number": "integer", "dotted name": "text"}
        return " or ".join(k for k in kinds if k not in [implied.get(other) for other in kinds])
    if origin is Literal:
        return ", ".join(map(_yaml, members))
    if origin in (dict, tuple, list):
        outer, inner = ("mapping", members[-1]) if origin is dict else ("list", members[0])
        is_told = _block_of(inner) or get_origin(inner) is Literal
        return f"{outer} of {_kind(inner)}" if is_told else outer
    if title := _block_of(annotation):
        return f"[{title.lower()}](#{title.lower()})"
    if annotation is type(None):
        return ""
    return _PLAIN_TYPES.get(annotation, "dotted name")


def _block_of(annotation: Any) -> str | None:
    if not (isinstance(annotation, type) and issubclass(annotation, FrozenModel)):
        return None
    return next(title for model, (title, _) in _BLOCKS.items() if issubclass(model, annotation))


class _ListingTrial:
    """Writes down what `sample_parameters` asks for."""

    def __init__(self) -> None:
        self.asked: list[str] = []

    def suggest_float(self, name: str, low: Any, high: Any, *, log: bool = False) -> Any:
        span = f"{_yaml(low)} to {_yaml(high)}".replace("`", "")
        self.asked.append(f"`{name}` {span}{' (log)' * log}")
        return low

    suggest_int = suggest_float

    def suggest_categorical(self, name: str, choices: Collection[Any]) -> Any:
        self.asked.append(f"`{name}` {_yaml(list(choices)).strip('`')}")
        return next(iter(choices))


def _search_space(name: str, agent: type[Agent]) -> str | None:
    trial = _ListingTrial()
    agent.sample_parameters(trial)
    return f"`{name}` is tuned over {'; '.join(trial.asked)}.\n" if trial.asked else None
