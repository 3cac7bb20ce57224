"""The methods paragraph: only what was recorded."""

from collections import Counter
from collections.abc import Iterator

from rlverdict.common.wording import counted, listed
from rlverdict.report.notes import budgets, names, other_environments
from rlverdict.report.tables.setup import budgets_by_env
from rlverdict.report.tuning_methods import tuning_sentences
from rlverdict.report.words import setting
from rlverdict.results.metadata import ResultMetadata
from rlverdict.stats import Analysis

_MOST_NAMED = 8
_ANALYSED_WITH = ("rlverdict", "python", "numpy", "scipy")


def methods(metadata: ResultMetadata, analysis: Analysis, has_curves: bool) -> str:
    bands = (
        "Bands of learning curves are pointwise bootstrap intervals from "
        f"{analysis.settings.curve_resamples:,} resamples of whole runs."
    )
    return " ".join(
        [
            *[f"This describes a partial result: {metadata.partial}."] * bool(metadata.partial),
            *_training(metadata),
            *tuning_sentences(metadata),
            *_evaluation(metadata),
            analysis.methods,
            *_references(metadata, analysis),
            *[bands] * has_curves,
            *_software(metadata),
        ]
    )


def _training(metadata: ResultMetadata) -> Iterator[str]:
    trained_on = list(dict.fromkeys(env.train_env for env in metadata.envs if env.train_env))
    where = f" on {names(trained_on)}" if trained_on else ""
    if len(trained_on) > _MOST_NAMED:
        where = f" on {len(trained_on)} environments"
    varying = {cell.agent for cell in metadata.cells if cell.budget}
    if varying and where:
        yield f"The agents were trained{where}."
    for name in (agent.name for agent in metadata.agents if agent.name in varying):
        own = [cell for cell in metadata.cells if cell.agent == name]
        yield f"The budget of {name} was {listed(budgets_by_env(own), None)}."
    for amount, named in budgets(metadata).items():
        if not (agents := [name for name in named if name not in varying]):
            continue
        all_of_many = len(agents) == len(metadata.agents) > _MOST_NAMED
        whose = f"the {len(agents)} agents" if all_of_many else names(agents)
        yield f"Each run of {whose}{where} had a budget of {amount}."
    if metadata.protocol:
        yield metadata.protocol
    elif metadata.seed is not None:
        yield f"Every run had its own random streams, derived from seed {metadata.seed}."
    sources: dict[str, list[str]] = {}
    for agent in metadata.agents:
        if agent.source:
            sources.setdefault(agent.source, []).append(agent.name)
    for source, agents in sources.items():
        yield f"The results of {names(agents)} were read from {source}."


def _evaluation(metadata: ResultMetadata) -> Iterator[str]:
    logged: dict[str, list[str]] = {}
    for cell in (cell for cell in metadata.cells if cell.logged_score):
        source = ", as its script logged it" * (cell.wrappers is None)
        logged.setdefault(f"{cell.logged_score}{source}", []).append(cell.agent)
    for what, whose_runs in logged.items():
        yield f"A run of {names(whose_runs)} was scored by {what}."
    evaluated = [cell for cell in metadata.cells if not cell.logged_score]
    sampled = [cell for cell in evaluated if not cell.exact_score]
    exact = [cell for cell in evaluated if cell.exact_score]
    horizons = sorted({cell.eval_horizon for cell in metadata.cells if cell.eval_horizon})
    published = {agent.name for agent in metadata.agents if agent.source}
    if exact:
        whose = ""
        if sampled:
            agents, envs = [cell.agent for cell in exact], [cell.env for cell in exact]
            whose = f" for {names(agents)} on {names(envs)} where the policy allowed it"
        yield (
            f"Evaluations are exact expected returns{whose}, computed from the environment's "
            "model with no sampling noise."
        )
    if metadata.n_sim and any(cell.agent not in published for cell in sampled):
        which = "Every other" if exact or logged else "Each"
        episodes = counted(metadata.n_sim, "fresh episode")
        earlier = metadata.experiment.get("n_sim_curve", metadata.n_sim)
        is_alike = earlier == metadata.n_sim or metadata.experiment.get("eval_every") == 0
        is_alike |= bool(metadata.experiment.get("offpolicy"))
        curve = (
            "" if is_alike else f" for the policy that is scored, and of {earlier} for earlier ones"
        )
        yield f"{which} evaluation is the mean return of {episodes}{curve}."
    if aids := dict.fromkeys(name for cell in metadata.cells for name in cell.training_only):
        yield f"Training used {listed(aids, None)}, whose rewards and episode ends were not scored."
    if horizons:
        limits = f"{horizons[0]:,} to " * (len(horizons) > 1) + counted(horizons[-1], "step")
        yield f"Evaluation episodes were limited to {limits}."
    yield from other_environments(metadata)
    tasks = Counter(env.trained_on for env in metadata.envs if env.trained_on)
    if shared := [env.name for env in metadata.envs if tasks[env.trained_on or ""] > 1]:
        yield f"The scores on {listed(shared)} share their training runs, which each counts anew."


def _references(metadata: ResultMetadata, analysis: Analysis) -> Iterator[str]:
    ranges = [
        f"{env.name} {' to '.join(map(setting, env.normalise))}"
        for env in metadata.envs
        if env.normalise and env.name in analysis.suite_envs
    ]
    if 0 < len(ranges) <= _MOST_NAMED:
        yield f"The low and high reference scores were: {listed(ranges)}."


def _software(metadata: ResultMetadata) -> Iterator[str]:
    known = dict(metadata.versions)
    machine = known.pop("machine", None)
    lead, where = "Software:", f", on {machine}" if machine else ""
    if metadata.agents and all(agent.source for agent in metadata.agents):
        # What is installed here says nothing of how those runs were trained.
        known = {name: known[name] for name in _ANALYSED_WITH if name in known}
        lead, where = "The analysis used", ""
    if versions := [f"{name} {version}" for name, version in known.items()]:
        yield f"{lead} {listed(versions, None)}{where}."
    if metadata.git_commit:
        yield f"The project was at commit {metadata.git_commit}."
