"""What a reader must know to weigh the verdicts."""

from collections.abc import Callable, Iterator

from rlverdict.common.wording import counted, listed
from rlverdict.report import scope
from rlverdict.report.words import shorten
from rlverdict.results.metadata import AgentMetadata, GroupMetadata, ResultMetadata
from rlverdict.stats import Analysis

_MOST_OF_A_KIND = 3


def notes(metadata: ResultMetadata, analysis: Analysis) -> list[str]:
    found = [*_reasons(analysis), *metadata.notes, *_from_metadata(metadata), *analysis.notes]
    return list(dict.fromkeys(found))


def _reasons(analysis: Analysis) -> list[str]:
    """Why verdicts are withheld, where no verdict's own sentence is shown to say so."""
    leading = scope.leading_verdicts(analysis)
    said = " ".join(each.detail for each in leading) if len(leading) <= scope.MOST_VERDICTS else ""
    unsaid = [reason for reason in analysis.pairs["reason"].unique() if reason not in said]
    return [f"Verdicts are withheld. {reason}" for reason in unsaid[:_MOST_OF_A_KIND]]


def budget(agent: AgentMetadata) -> str:
    """Such as `50,000 steps`; empty for an agent that has none."""
    amounts = (agent.budget or {}).items()
    return listed(counted(amount, unit.removesuffix("s")) for unit, amount in amounts)


def budgets(metadata: ResultMetadata) -> dict[str, list[str]]:
    """The agents that had each budget."""
    found: dict[str, list[str]] = {}
    for agent in metadata.agents:
        if agent.budget:
            found.setdefault(budget(agent), []).append(agent.name)
    return found


def names(agents: list[str]) -> str:
    return listed(dict.fromkeys(agents))


def other_environments(metadata: ResultMetadata) -> Iterator[str]:
    """Where training or evaluation was not on the task itself."""
    if moved := {env.name: env.eval_env for env in metadata.envs if env.eval_env}:
        lead = (
            "Evaluation" if len(moved) == len(metadata.envs) else f"For {listed(moved)}, evaluation"
        )
        but = ", but not for the scores" * (metadata.experiment.get("returns") == "training")
        used = names([*moved.values()])
        yield f"{lead} used {used}, in place of the training environment{but}."
    for use, verb in (("train_env", "trained"), ("eval_env", "evaluated")):
        agents_with: dict[str, list[str]] = {}
        for cell in (cell for cell in metadata.cells if getattr(cell, use)):
            agents_with.setdefault(getattr(cell, use), []).append(cell.agent)
        for env, agents in agents_with.items():
            yield f"The runs of {names(agents)} were instead {verb} on {env}."


def _from_metadata(metadata: ResultMetadata) -> Iterator[str]:
    yield from _unequal_budgets(metadata)
    published = [agent.name for agent in metadata.agents if agent.source]
    if 0 < len(published) < len(metadata.agents):
        yield (
            f"The results of {names(published)} were made elsewhere, perhaps with another budget "
            "or way of evaluating."
        )
    if exact := [cell.agent for cell in metadata.cells if cell.exact_score]:
        some = len(exact) < len(metadata.cells) or published
        whose = f"Some or all scores of {names(exact)}" if some else "The scores"
        yield f"{whose} are exact expected returns, so they vary only with training."
    yield from other_environments(metadata)
    yield from _tuning(metadata)
    if swept := [agent.sweep for agent in metadata.agents if agent.sweep]:
        yield (
            f"Picking the best combination in the sweep of {names(swept)} is tuning, so its score "
            "overstates what it would get on new runs. Quote its held-out score."
        )
    if resumed := _runs(metadata, lambda cell: cell.inexact_resumes):
        yield (
            f"{resumed} resumed from a checkpoint that could not hold all of the environment or "
            "of the agent. Without the interruption the numbers would differ."
        )
    if stopped := _runs(metadata, lambda cell: cell.stopped_early):
        yield f"{stopped} stopped before the end of the budget."


def _unequal_budgets(metadata: ResultMetadata) -> list[str]:
    """Between agents on one environment; environments may well have budgets of their own."""
    own = {(cell.agent, cell.env): cell.budget for cell in metadata.cells if cell.budget}
    envs_with: dict[str, list[str]] = {}
    for env in dict.fromkeys(env for _, env in own) or [""]:
        agents = [
            agent.model_copy(update={"budget": own.get((agent.name, env), agent.budget)})
            for agent in metadata.agents
            if agent.budget
        ]
        if len(by_budget := budgets(metadata.model_copy(update={"agents": agents}))) > 1:
            each = "; ".join(f"{amount} for {names(whom)}" for amount, whom in by_budget.items())
            envs_with.setdefault(each, []).append(env)
    found = [
        f"Training budgets differ{f' on {names(envs)}' * bool(own)}: {each}."
        for each, envs in envs_with.items()
    ]
    if rest := [env for envs in list(envs_with.values())[_MOST_OF_A_KIND:] for env in envs]:
        found[_MOST_OF_A_KIND:] = [f"They also differ on {names(rest)}."]
    return found


def _tuning(metadata: ResultMetadata) -> Iterator[str]:
    efforts = {study.agent: (len(study.trials), study.n_fit) for study in metadata.tuning}
    if len(set(efforts.values())) > 1:
        each = "; ".join(
            f"{counted(trials, 'trial')} of {counted(seeds, 'seed')} for {names([agent])}"
            for agent, (trials, seeds) in efforts.items()
        )
        yield f"Tuning budgets differ: {each}."
    if any(study.env for study in metadata.tuning):
        yield "Each task was tuned apart, so an agent's settings differ between tasks."
    for agent in efforts:
        trials = [
            each for study in metadata.tuning if study.agent == agent for each in study.trials
        ]
        if errors := [trial.error or "" for trial in trials if trial.state == "failed"]:
            yield (
                f"{len(errors)} of {counted(len(trials), 'tuning trial')} of "
                f"{agent} failed. The first error: {shorten(errors[0], 200)}"
            )
    untuned = [
        a.name for a in metadata.agents if a.budget and not a.sweep and a.name not in efforts
    ]
    if efforts and untuned:
        yield f"Tuned: {names(list(efforts))}. Not tuned: {names(untuned)}."


def _runs(metadata: ResultMetadata, number_in: Callable[[GroupMetadata], int]) -> str:
    """Such as `3 runs of ppo and a2c`; empty if there are none."""
    cells = [cell for cell in metadata.cells if number_in(cell)]
    total = counted(sum(map(number_in, cells)), "run")
    return f"{total} of {names([cell.agent for cell in cells])}" if cells else ""
