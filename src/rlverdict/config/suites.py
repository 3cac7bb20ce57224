"""Standard suites: their tasks, their protocol, and how an experiment overrides them."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rlverdict.agents.sb3.detection import is_algorithm
from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.common.wording import listed
from rlverdict.config.agent import BUDGET_ARGUMENTS
from rlverdict.config.built_ins import agent_class_named
from rlverdict.config.environment import TaskSpec
from rlverdict.config.models import Experiment
from rlverdict.envs.simulators import STEP_LIMIT

# Random and human scores with no-op starts, from atari_data.py in DeepMind's dqn_zoo.
_ATARI_SCORES = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "DemonAttack": (152.1, 1971.0),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Hero": (1027.0, 30826.4),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MsPacman": (307.3, 6951.6),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "RoadRunner": (11.5, 7845.0),
    "Seaquest": (68.4, 42054.7),
    "UpNDown": (533.4, 11693.2),
}
_ATARI_GAME = {
    "params": {"frameskip": 1, "repeat_action_probability": 0.0},
    "wrappers": [
        {
            "gymnasium.wrappers.AtariPreprocessing": {
                "noop_max": 30,
                "frame_skip": 4,
                "screen_size": 84,
            }
        },
        {"constructor": "rlverdict.envs.atari.EpisodicLifeEnv", "role": "training"},
        {
            "constructor": "gymnasium.wrappers.ClipReward",
            "params": {"min_reward": -1.0, "max_reward": 1.0},
            "role": "training",
        },
        {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 4}},
    ],
}


@dataclass(frozen=True)
class Suite:
    ids: list[str]
    steps: int
    rules: str
    """What holds of a task that was not changed, as a clause."""
    n_sim: int = 20
    each_task: Mapping[str, Any] = field(default_factory=dict)
    references: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The random and the human score, by short name."""
    scoring_wrapper: Mapping[str, Any] | None = None
    """Goes on top of a task for scoring, unless the task has an `eval_env`."""
    scoring_rule: str = ""
    init_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """For those of our agents and of Stable-Baselines3's that have these settings."""
    agent_rule: str = ""

    def task(self, env_id: str) -> dict[str, Any]:
        task = {"id": env_id, **copy.deepcopy(self.each_task)}
        if ends := self.references.get(bare_name(env_id)):
            task["normalise"] = dict(zip(("low", "high"), ends, strict=True))
        return task


SUITES = {
    "classic_control": Suite(
        ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"],
        steps=500_000,
        rules="observations, rewards and time limits were Gymnasium's own",
    ),
    "mujoco": Suite(
        [
            f"{body}-v4"
            for body in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer")
        ],
        steps=1_000_000,
        rules="observations and rewards were Gymnasium's own, and episodes stopped at 1,000 steps",
    ),
    "minatar": Suite(
        [
            f"MinAtar/{game}-v0"
            for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
        ],
        steps=5_000_000,
        rules="there were six actions, which stuck with probability 0.1 (Young and Tian 2019), "
        f"and episodes stopped at {STEP_LIMIT:,} steps",
        init_kwargs={"encoder": "minatar"},
        agent_rule="Its default network has 16 filters of 3×3 and a layer of 128 units.",
    ),
    "atari100k": Suite(
        [f"ALE/{game}-v5" for game in _ATARI_SCORES],
        steps=100_000,
        rules="actions did not stick, a step was 4 frames, an observation was 4 grey images of "
        "84×84, and games began with up to 30 no-ops and stopped at 108,000 frames; rewards were "
        "clipped, and a lost life ended an episode, only for learning, so scores are those of "
        "whole games",
        n_sim=100,
        each_task=_ATARI_GAME,
        references=_ATARI_SCORES,
        scoring_wrapper={"rlverdict.envs.atari.RandomActions": {"epsilon": 0.001}},
        scoring_rule="an action was random with probability 0.001 during scoring",
        init_kwargs={"buffer_size": 100_000},  # the usual million images would take 56 GB
    ),
}


def suite_named(name: Any) -> Suite:
    if not isinstance(name, str) or name not in SUITES:
        raise SettingError(("suite",), f"unknown suite '{name}'. {did_you_mean(str(name), SUITES)}")
    return SUITES[name]


def bare_name(env_id: str) -> str:
    """`Pong` for `ALE/Pong-v5`."""
    return re.sub(r".*/|-v\d+$", "", env_id)


def suite_defaults(suite: str, agent_class: Any) -> dict[str, Any]:
    """The `init_kwargs` that lie beneath an agent's own."""
    wanted = suite_named(suite).init_kwargs
    known = _settings_of(agent_class) if wanted and agent_class else ()
    return {k: v for k, v in wanted.items() if k in known}


def _settings_of(agent_class: Any) -> set[str]:
    """Of a deep agent, which may be a user's subclass."""
    with suppress(UserError):  # the checks before training will name it
        cls = agent_class_named(agent_class)
        if is_algorithm(cls):
            from rlverdict.agents.sb3.adapter import SB3Settings
            from rlverdict.agents.sb3.arguments import parameters_of_algorithm

            return {*parameters_of_algorithm(cls), *SB3Settings.model_fields}
        if any(base.__name__ == "DeepAgent" for base in getattr(cls, "__mro__", ())):
            return set(cls.Settings.model_fields)
    return set()


def protocol(experiment: Experiment) -> str:
    """Sentences for the methods paragraph: what was as in the suite, and what was not."""
    return " ".join(filter(None, _sentences(experiment))) if experiment.suite else ""


def _sentences(experiment: Experiment) -> Iterator[str]:
    suite, tasks = suite_named(experiment.suite), experiment.tasks
    own = {name: TaskSpec.parse(suite.task(name)) for name in tasks if name in suite.ids}
    count = "all" if len(own) == len(suite.ids) else f"{len(own)} of the"
    added = [name for name in tasks if name not in own]
    also = f", and also {listed(added)}" if added else ""
    whole = f"{len(suite.ids)} tasks of the {experiment.suite} suite"
    yield f"The experiment used {count} {whole}{also}."

    def where(names: list[str]) -> str:
        return "In each task" if len(names) == len(tasks) else f"In {listed(names, None)}"

    kept = [name for name in own if tasks[name].environment() == own[name].environment()]
    is_cut = experiment.horizon or experiment.eval_horizon
    kept = [name for name in kept if not (is_cut or tasks[name].eval_horizon)]
    kept = [name for name in kept if _is_scored_as_in(suite, experiment, name)]
    if kept:
        yield f"{where(kept)}, {'; '.join(filter(None, [suite.rules, suite.scoring_rule]))}."
    if changed := [name for name in own if name not in kept]:
        yield f"{where(changed)}, the environment or its scoring was changed from the suite's."
    if normalised := [
        n for n in own if own[n].normalise and tasks[n].normalise == own[n].normalise
    ]:
        source = "the random and human scores in DeepMind's DQN Zoo"
        yield f"{where(normalised)}, normalised scores rest on {source}."
    budgets = [experiment.budget, *(task.budget for task in tasks.values() if task.budget)]
    is_standard = all(budget and budget.steps == suite.steps for budget in budgets)
    departures = ["budget"] * (not is_standard or _has_agents_with_budgets(experiment))
    departures += ["number of episodes"] * (experiment.n_sim != suite.n_sim)
    but = f"; the {listed(departures)} used here differed" if departures else ""
    yield f"The suite's standard is {suite.steps:,} steps and {suite.n_sim} scoring episodes{but}."
    yield suite.agent_rule


def _is_scored_as_in(suite: Suite, experiment: Experiment, name: str) -> bool:
    standard = suite.task(name)
    agents = [agent.on(name) for agent in experiment.agents.values()]
    has_own = any(agent.train_env or agent.eval_env for agent in agents)
    if (
        has_own
        or experiment.eval_env
        or (suite.scoring_wrapper and experiment.returns == "training")
    ):
        return False
    given = experiment.tasks[name].eval_env
    if suite.scoring_wrapper is None:
        return given is None
    standard["wrappers"].append(suite.scoring_wrapper)
    return given == TaskSpec.parse(standard).environment()


def _has_agents_with_budgets(experiment: Experiment) -> bool:
    arguments = [experiment.global_init_kwargs, experiment.global_fit_kwargs]
    for agent in experiment.agents.values():
        owners: list[Any] = [agent, *agent.per_env.values()]
        for owner in owners:
            if owner.budget:
                return True
            arguments += [getattr(owner, key, {}) for key in ("init_kwargs", "fit_kwargs", "grid")]
    return any(each.keys() & BUDGET_ARGUMENTS for each in arguments)
