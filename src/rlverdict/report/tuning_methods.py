"""What the methods paragraph says about tuning."""

from collections.abc import Iterator

from rlverdict.common.wording import counted, listed
from rlverdict.results.metadata import ResultMetadata, TuningMetadata

_MOST_NAMED = 8


def tuning_sentences(metadata: ResultMetadata) -> Iterator[str]:
    by_agent: dict[str, list[TuningMetadata]] = {}
    for study in metadata.tuning:
        by_agent.setdefault(study.agent, []).append(study)
    designs: dict[str, list[str]] = {}
    for agent, studies in by_agent.items():
        designs.setdefault(_design(studies), []).append(agent)
    for design, agents in designs.items():
        yield f"Hyperparameters of {listed(agents)} were searched with {design}."
    for agent, studies in list(by_agent.items())[:_MOST_NAMED]:
        names = (name for study in studies for trial in study.trials for name in trial.parameters)
        if searched := dict.fromkeys(names):
            yield f"For {agent}, the search covered {listed(searched, None)}."
    if not designs:
        return
    if any(study.env for study in metadata.tuning):
        yield "Each task was tuned apart."
    elif len(metadata.envs) > 1:
        yield "One configuration of each agent was chosen for all the tasks."
    if (searches := 1 + max(study.search for study in metadata.tuning)) > 1:
        yield f"All this was done {searches} times independently, and the runs shared among them."
    yield "The chosen values were retrained on fresh seeds, and only those runs are reported."


def _design(studies: list[TuningMetadata]) -> str:
    first, sizes = studies[0], [len(study.trials) for study in studies]
    trials = f"{min(sizes):,} to " * (min(sizes) < max(sizes)) + counted(max(sizes), "trial")
    design = (
        f"{trials} of {counted(first.n_fit, 'seed')} each "
        f"(sampler: {first.sampler}; pruner: {first.pruner})"
    )
    if n_confirm := max(
        study.n_confirm * any(trial.confirmed_score is not None for trial in study.trials)
        for study in studies
    ):
        design += f", and the best were rerun on {counted(n_confirm, 'further seed')}"
    return design
