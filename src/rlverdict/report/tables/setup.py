"""Tables of compute, settings and environments."""

from rlverdict.common.wording import counted, duration, listed
from rlverdict.report.notes import budget
from rlverdict.report.tables.table import LONGEST_NAME, Table, agent_labels
from rlverdict.report.words import MISSING, assignments, setting, shorten
from rlverdict.results.metadata import Effort, GroupMetadata, ResultMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis


def compute(result: Result, analysis: Analysis) -> Table:
    names, scores = agent_labels(analysis), result.tables.scores
    by_agent = scores.groupby("agent")["steps"]
    runs, steps = by_agent.size(), by_agent.sum(min_count=1).dropna()
    rows, groups_of = [], _cells_by_agent(result.metadata)
    for agent in (agent for agent in result.metadata.agents if agent.name in names):
        cells = groups_of[agent.name]
        seconds = [cell.seconds for cell in cells if cell.seconds is not None]
        effort = agent.effort or Effort(
            runs=runs[agent.name],
            steps=steps.get(agent.name),
            seconds=sum(seconds) if seconds else None,
        )
        rows.append(
            [
                names[agent.name],
                f"made elsewhere: {agent.source}" if agent.source else agent.agent_class or MISSING,
                "; ".join(budgets_by_env(cells)) or budget(agent) or MISSING,
                f"{effort.runs:,}",
                MISSING if effort.steps is None else f"{effort.steps:,}",
                MISSING if effort.seconds is None else duration(effort.seconds),
                MISSING if agent.compile_seconds is None else duration(agent.compile_seconds),
                _remarks(cells),
            ]
        )
    header = ["Agent", "Class or source", "Budget per run", "Runs", "Steps"]
    header += ["Training", "Compiling", "Remarks"]
    numeric = [False, False, True, True, True, True, True, False]
    known = [c for c in range(len(header)) if any(row[c] != MISSING for row in rows)]
    return Table(
        "Compute",
        [header[c] for c in known],
        [[row[c] for c in known] for row in rows],
        [numeric[c] for c in known],
        "Totals are over every configuration and run, and leave out recording and evaluation."
        if result.metadata.experiment.get("offpolicy")
        else "Totals are over all runs and environments, and leave out tuning and evaluation. "
        "Each worker compiles or loads an agent's code once. Where that has no figure, it is part "
        "of the training time.",
    )


def budgets_by_env(cells: list[GroupMetadata]) -> list[str]:
    """For one agent's cells; empty if it has one budget for all."""
    envs_with: dict[str, list[str]] = {}
    for cell in cells:
        for unit, amount in (cell.budget or {}).items():
            envs_with.setdefault(counted(amount, unit.removesuffix("s")), []).append(cell.env)
    return [f"{amount} on {listed(envs, 3)}" for amount, envs in envs_with.items()]


def _wrappers(cell: GroupMetadata) -> str:
    own = (
        f"{name} (training only)" if name in cell.training_only else name
        for name in cell.wrappers or ()
    )
    return ", ".join(own)


def _remarks(cells: list[GroupMetadata]) -> str:
    exact = sum(cell.exact_score for cell in cells)
    resumed = sum(cell.inexact_resumes for cell in cells)
    stopped = sum(cell.stopped_early for cell in cells)
    where = f" on {counted(exact, 'environment')}" * (exact < len(cells))
    remarks = {
        f"exact expected returns{where}": exact,
        f"{counted(resumed, 'run')} resumed inexactly": resumed,
        f"{counted(stopped, 'run')} stopped early": stopped,
    }
    return "; ".join(remark for remark, applies in remarks.items() if applies) or MISSING


def settings(metadata: ResultMetadata) -> Table:
    """A row for each agent, which ends with whatever differs between environments."""
    rows, groups_of = [], _cells_by_agent(metadata)
    for agent in metadata.agents:
        if agent.source or not (cells := groups_of[agent.name]):
            continue
        own = {
            cell.env: cell.settings | {f"policy.{k}": v for k, v in cell.policy_kwargs.items()}
            for cell in cells
        }
        first = own[cells[0].env]
        common = {k: v for k, v in first.items() if all((k, v) in o.items() for o in own.values())}
        envs_with: dict[str, list[str]] = {}
        for env, values in own.items():
            if rest := assignments({k: v for k, v in values.items() if k not in common}):
                envs_with.setdefault(rest, []).append(shorten(env, LONGEST_NAME))
        parts = [f"On {listed(envs, None)}: {rest}" for rest, envs in envs_with.items()]
        chosen = ". ".join(filter(None, [assignments(common), *parts])) or "none"
        wrapped: dict[str, list[str]] = {}
        for cell in cells:
            unknown = "its own" if cell.wrappers is None and cell.logged_score else "none"
            wrapped.setdefault(_wrappers(cell) or unknown, []).append(
                shorten(cell.env, LONGEST_NAME)
            )
        each = [f"On {listed(envs, None)}: {names}" for names, envs in wrapped.items()]
        rows.append([agent.name, chosen, ". ".join(each if len(wrapped) > 1 else wrapped)])
    width = 2 + any(cell.wrappers for cell in metadata.cells)
    header = ["Agent", "Hyperparameters, defaults included", "Wrappers, innermost first"]
    return Table("Settings", header[:width], [row[:width] for row in rows], [False] * width)


def environments(metadata: ResultMetadata) -> Table:
    rows = [
        [
            env.name,
            env.train_env or MISSING,
            env.eval_env or env.train_env or MISSING,
            " to ".join(map(setting, env.normalise)) if env.normalise else MISSING,
        ]
        for env in metadata.envs
        if env.train_env or env.normalise
    ]
    tasks = {row[0]: row for row in rows}
    rows += [
        [f"{c.env}, for {c.agent}", c.train_env or task[1], c.eval_env or task[2], task[3]]
        for c in metadata.cells
        if (c.train_env or c.eval_env) and (task := tasks.get(c.env))
    ]
    header = ["Environment", "Trained on", "Evaluated on", "Reference scores"]
    return Table("Environments", header, rows, [False, False, False, True])


def _cells_by_agent(metadata: ResultMetadata) -> dict[str, list[GroupMetadata]]:
    cells: dict[str, list[GroupMetadata]] = {agent.name: [] for agent in metadata.agents}
    for cell in metadata.cells:
        cells.setdefault(cell.agent, []).append(cell)
    return cells
