"""Made-up results of known shape."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
from rich.console import Console

from rlverdict.report import print_summary
from rlverdict.results.metadata import (
    AgentMetadata,
    EnvMetadata,
    FailedRun,
    GridPolicy,
    GroupMetadata,
    ResultMetadata,
    TrialMetadata,
    TuningMetadata,
)
from rlverdict.results.tables import Result, Tables, table
from rlverdict.stats import StatisticsSettings, analyse

HOSTILE = [
    "</script><img src=x onerror=window.hacked=1>",
    r"_$\frac{a$ & 50% #1 ^~|",
    "[bold red]=1+1[/] *a* `b`",
    "Zoë's γ--Łąka 学习\x1b[2J",
    "<b>%{x}</b> {{7*7}} &lt;",
    "long" * 60 + "a" + "name" * 60,
    "long" * 60 + "b" + "name" * 60,
]


def analysed(result, sequential=None, **settings):
    settings = StatisticsSettings(**{"n_resamples": 200, "curve_resamples": 100} | settings)
    references = {env.name: env.normalise for env in result.metadata.envs if env.normalise}
    return analyse(
        result.tables.scores,
        settings,
        references=references or None,
        normalised=result.metadata.normalised,
        sequential=sequential,
        evaluations=result.tables.evaluations,
        withheld=[each.plain for each in result.metadata.withheld],
    )


def marks(chart, kind, panel=0):
    return [mark for mark in chart.panels[panel].marks if isinstance(mark, kind)]


def printed(result, analysis=None, width=100):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    print_summary(console, result, analysis or analysed(result))
    return console.file.getvalue()


def with_facts(result, **changes):
    return Result(result.tables, result.metadata.model_copy(update=changes))


def from_scores(scores, env="task"):
    """Only final scores, `{agent: [score, …]}`, with None for a run that failed."""
    rows = [
        (agent, env, run, "failed" if score is None else "ok", score, 1000)
        for agent, values in scores.items()
        for run, score in enumerate(values)
    ]
    failures = [
        FailedRun(
            agent=agent,
            env=env,
            run=run,
            status="failed",
            message=f"RuntimeError: {agent} broke",
            seed=9000 + run,
            step=321,
            traceback=f'Traceback (most recent call last):\n  File "<agent>", line 7\n{agent}',
        )
        for agent, _, run, status, _, _ in rows
        if status == "failed"
    ]
    facts = ResultMetadata(
        name="example",
        agents=[AgentMetadata(name=agent) for agent in scores],
        envs=[EnvMetadata(name=env)],
        failures=failures,
    )
    return Result(Tables(table("scores", rows)), facts)


def trained(agents, envs=("CartPole-v1",), runs=10, episodes=200, unit="steps", suite=False):
    """Agents that learn towards a ceiling, each a little lower than the one before."""
    rng = np.random.default_rng(0)
    length = 250
    total = episodes * length
    scores, training, evaluations = [], [], []
    for rank, agent in enumerate(agents):
        for index, env in enumerate(envs):
            scale = 500 * 4.0 ** (index % 4 - 1 if index else 0)
            for run in range(runs):
                level = scale * (0.8**rank + 0.08 * rng.normal())
                key = {"agent": agent, "env": env, "run": run}
                done = np.arange(1, episodes + 1)
                returns = level * (1 - np.exp(-4 * done / episodes))
                noisy = returns + 0.1 * scale * rng.normal(size=episodes)
                columns = {"episode": done - 1, "step": done * length, "return": noisy}
                training.append(pd.DataFrame(key | columns | {"length": length}))
                for at in range(episodes // 5, episodes + 1, episodes // 5):
                    spent = at * length if unit == "steps" else at
                    evaluations.append((*key.values(), at * length, spent, 0, returns[at - 1], 9))
                scores.append((*key.values(), "ok", returns[-1], total))
    tables = Tables(
        table("scores", scores),
        table("episodes", pd.concat(training, ignore_index=True)),
        table("evaluations", evaluations),
    )
    budget = {unit: total if unit == "steps" else episodes}
    facts = ResultMetadata(
        name="example",
        description="Agents that learn at the same pace to different levels",
        created="2026-01-02T03:04:05+00:00",
        experiment={"n_fit": runs},
        seed=42,
        n_sim=20,
        versions={"rlverdict": "0.1.0", "gymnasium": "1.4.0"},
        git_commit="0123456789abcdef0123456789abcdef01234567",
        agents=[AgentMetadata(name=name, agent_class="ppo", budget=budget) for name in agents],
        envs=[
            EnvMetadata(
                name=env,
                train_env=env,
                normalise=(0, 500 * 4.0 ** (index % 4 - 1 if index else 0)) if suite else None,
            )
            for index, env in enumerate(envs)
        ],
        cells=[
            GroupMetadata(
                agent=agent,
                env=env,
                settings={"gamma": 0.99, "learning_rate": 3e-4, "hidden": [64, 64]},
                seconds=31.0,
                eval_horizon=500,
            )
            for agent in agents
            for env in envs
        ],
    )
    return Result(tables, facts)


def with_everything(agents=("ucbvi", "optql", "planner"), env="grid"):
    """A finite MDP with regret and policies, a tuned agent, a sweep, a planner and a failure."""
    tuned, swept, planner, *others = agents
    grid = [(rate, gamma) for rate in (0.01, 0.1) for gamma in (0.9, 0.99)]
    sweep = {f"{swept}[rate={r},gamma={g}]": {"rate": r, "gamma": g} for r, g in grid}
    result = trained([planner, tuned, *sweep, *others], [env], runs=6, unit="episodes")
    tables, facts = result.tables, result.metadata
    scores = tables.scores.copy()
    scores.loc[(scores["agent"] == tuned) & (scores["run"] == 2), ["status", "score"]] = (
        "failed",
        np.nan,
    )
    tables = replace(
        tables,
        scores=scores,
        episodes=tables.episodes[tables.episodes["agent"] != planner],
        evaluations=tables.evaluations[tables.evaluations["agent"] != planner],
        scalars=table("scalars", [(tuned, env, 0, swept, step, 1 / step) for step in (1, 2, 3)]),
    )
    changes = {planner: {"budget": None}} | {
        name: {"sweep": swept, "sweep_values": values} for name, values in sweep.items()
    }
    exact = {"exact_score": True, "optimal_return": 520.0}
    return with_facts(
        Result(tables, facts),
        agents=[agent.model_copy(update=changes.get(agent.name)) for agent in facts.agents],
        cells=[
            cell.model_copy(update=exact | {"grid_policy": _policy(0.8**rank)})
            for rank, cell in enumerate(facts.cells)
        ],
        failures=from_scores({tuned: [1, 1, None]}, env).metadata.failures,
        tuning=[_study(tuned, parameter=swept)],
        notes=[f"A note about {tuned}."],
    )


def _policy(quality):
    values = [[500 * quality * 0.9 ** (13 - r - c) for c in range(10)] for r in range(5)]
    actions = [["right" if c < 9 else "down" for c in range(10)] for _ in range(5)]
    values[2][4] = actions[2][4] = actions[4][9] = None
    return GridPolicy(actions=actions, values=values)


def _study(agent, parameter):
    rng = np.random.default_rng(1)
    states = ["complete", "complete", "pruned", "complete", "failed"] * 4
    trials = [
        TrialMetadata(
            number=number,
            state=state,
            score=None if state == "failed" else 300 + 7 * number + 30 * rng.normal(),
            parameters={"bonus": round(rng.random(), 3), parameter: parameter},
            confirmed_score=401.5 if number == 16 else None,
            error="ValueError: <bad> value" if state == "failed" else None,
        )
        for number, state in enumerate(states)
    ]
    return TuningMetadata(
        agent=agent,
        sampler="tpe",
        pruner="halving",
        n_fit=2,
        n_confirm=3,
        steps=1_234_000,
        seconds=250,
        trials=trials,
        importances={"bonus": 0.8, parameter: 0.2},
        chosen_trial=16,
        chosen=trials[16].parameters,
        tuning_score=trials[16].score,
    )
