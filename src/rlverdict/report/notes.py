"""What a reader must know to weigh the verdicts."""

from collections.abc import Callable, Iterator

from rlverdict.common.wording import counted, listed
from rlverdict.report.words import shorten
from rlverdict.results.metadata import AgentMetadata, GroupMetadata, ResultMetadata
from rlverdict.stats import Analysis


def notes(metadata: ResultMetadata, analysis: Analysis) -> list[str]:
    return list(dict.fromkeys([*metadata.notes, *_from_metadata(metadata), *analysis.notes]))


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


def _from_metadata(metadata: ResultMetadata) -> Iterator[str]:
    if len(by_budget := budgets(metadata)) > 1:
        each = "; ".join(f"{amount} for {names(agents)}" for amount, agents in by_budget.items())
        yield f"Training budgets differ: {each}."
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
    if moved := [env.eval_env for env in metadata.envs if env.eval_env]:
        yield f"Evaluation used {names(moved)}, in place of the training environment."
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


def _tuning(metadata: ResultMetadata) -> Iterator[str]:
    efforts = {study.agent: (len(study.trials), study.n_fit) for study in metadata.tuning}
    if len(set(efforts.values())) > 1:
        each = "; ".join(
            f"{counted(trials, 'trial')} of {counted(seeds, 'seed')} for {names([agent])}"
            for agent, (trials, seeds) in efforts.items()
        )
        yield f"Tuning budgets differ: {each}."
    for study in metadata.tuning:
        if errors := [trial.error or "" for trial in study.trials if trial.state == "failed"]:
            yield (
                f"{len(errors)} of {counted(len(study.trials), 'tuning trial')} of "
                f"{names([study.agent])} failed. The first error: {shorten(errors[0], 200)}"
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
