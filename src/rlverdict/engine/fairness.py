"""Reasons to name no winner that the scores themselves do not show."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

from rlverdict.agents.training_env import CUT_SHORT
from rlverdict.common.numbers import unquote_numbers
from rlverdict.config import tasks
from rlverdict.config.command import placeholders
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.group_envs import task_digest
from rlverdict.engine.jobs.job import Outcome
from rlverdict.results.metadata import Withheld
from rlverdict.store.fingerprint import KeyFingerprint, digest
from rlverdict.store.records import Scores
from rlverdict.store.run_tables import EPISODES, read_columns
from rlverdict.store.runs import RunGroup


def withheld(by_group: Mapping[RunGroup, Sequence[Outcome]]) -> list[Withheld]:
    by_env: dict[str, dict[RunGroup, list[Scores]]] = defaultdict(dict)
    found, cut_short = [], set()
    for group, outcomes in by_group.items():
        if scored := [outcome for outcome in outcomes if outcome.scores]:
            by_env[group.env][group] = [outcome.scores for outcome in outcomes if outcome.scores]
            if any(o.stored and CUT_SHORT in o.stored.manifest.warnings for o in scored):
                cut_short.add(group)
            if reason := _dependence(group, scored):
                found.append(Withheld(env=group.env, agents=[group.agent], reason=reason))
    found += [each for env, scored in by_env.items() for each in _of_pairs(env, scored, cut_short)]
    # An agent that was tuned in several searches has a group for each.
    return list({(each.env, *each.agents): each for each in found}.values())


def _dependence(group: RunGroup, outcomes: Sequence[Outcome]) -> str | None:
    if group.is_deterministic:
        return None
    if any(outcome.scores and outcome.scores.is_always_alike for outcome in outcomes):
        return (
            f"{group.env} differs from one episode to the next, but in the same way under every "
            "seed, so the runs are not independent. Have it draw from self.np_random, after "
            "super().reset(seed=seed). If nothing in it is random, give it deterministic: true."
        )
    if group.is_built_here or len(outcomes) < 2:
        return None
    logs = {(o.stored.manifest.checksums[EPISODES], repr(o.scores)) for o in outcomes if o.stored}
    if len(logs) != 1:
        return None
    problem = f"Every run of {group.agent} logged the same, so they are one run."
    if "seed" not in placeholders(group.recipe.script.command):  # type: ignore[union-attr]
        return f"{problem} Pass it {{seed}}."
    # Runs that never learn may all log one and the same return, whatever their seeds.
    returns = read_columns(next(o.stored.path for o in outcomes if o.stored) / EPISODES)["return"]
    evaluated = (r for o in outcomes[:1] if o.scores for p in o.scores.policies for r in p.returns)
    if max(len(set(returns)), len(set(evaluated))) > 1:
        cure = "If nothing in it is random, give the environment deterministic: true."
        return f"{problem} Have the script use its seed. {cure}"
    return None


def _of_pairs(
    env: str, scored: Mapping[RunGroup, list[Scores]], cut_short: Collection[RunGroup]
) -> Iterator[Withheld]:
    """Each reason is given once for a pair, in the order in which they are best cured."""

    def played_on(group: RunGroup) -> EnvSpec:
        return group.recipe.env if scored[group][0].kind == "training" else group.evaluation.env

    spelling = cache(lambda group: digest(KeyFingerprint().of(played_on(group))))
    task = cache(lambda group: task_digest(played_on(group)))
    longest = cache(lambda group: _longest_episode(scored[group]))

    def reason(a: RunGroup, b: RunGroup) -> str | None:
        one, other = scored[a][0], scored[b][0]
        if len({each.kind for each in (*scored[a], *scored[b])}) > 1:
            return _of_kinds(*((a, b) if one.kind == "training" else (b, a)))
        for script in (each for each in (a, b) if each.untold and not each.same_task):
            return (
                f"The task is {script.untold}, but the script of {script.agent} is told only "
                f"'{script.recipe.env.id}'. If it builds the same task, give it same_task: true."
            )
        if a.is_built_here != b.is_built_here:
            if one.kind == "training" and (a in cut_short or b in cut_short):
                return _of_cuts(a, b, cut_short)
            script, ours = (b, a) if a.is_built_here else (a, b)
            return _of_script(script, ours, played_on(ours), one.kind)
        if not a.is_built_here:
            return None
        if spelling(a) != spelling(b) and not (a.same_task or b.same_task) and task(a) != task(b):
            return (
                f"They may not be scored on one task: {a.agent} is scored on "
                f"{played_on(a).describe()}, and {b.agent} on {played_on(b).describe()}. "
                "Give the experiment one eval_env, and the agents none of their own. If the two "
                "are views of one task, give the agent same_task: true."
            )
        if one.kind == "training":
            return (
                None
                if spelling(a) == spelling(b) and _cut(a) == _cut(b)
                else _of_cuts(a, b, cut_short)
            )
        return _of_horizons({a: one.horizon, b: other.horizon}, longest)

    for a, b in combinations(scored, 2):
        if a.agent != b.agent and (found := reason(a, b)):
            yield Withheld(env=env, agents=[a.agent, b.agent], reason=found)


def _cut(group: RunGroup) -> Any:
    return unquote_numbers(group.recipe.init_kwargs.get("horizon"))


def _of_cuts(a: RunGroup, b: RunGroup, cut_short: Collection[RunGroup]) -> str | None:
    """For training returns. A horizon counts an agent's steps, which its own wrappers may skip."""
    has_own = any(w.role == "training" for group in (a, b) for w in group.recipe.env.wrappers)
    if (
        _cut(a) == _cut(b)
        and not (_cut(a) and has_own)
        and a not in cut_short
        and b not in cut_short
    ):
        return None
    return (
        "Their training episodes, which make the scores, are cut at different steps by a horizon "
        "or a wrapper. Cut them alike, or remove `returns: training`."
    )


def _of_script(script: RunGroup, other: RunGroup, env: EnvSpec, kind: str) -> str | None:
    """A script is told only an id. `env` is where the other agent's score is from."""
    told, cut = script.recipe.env.id, _cut(other)
    cut = other.evaluation.horizon or cut if kind == "evaluation" else cut
    if script.same_task or (tasks.is_only_an_id(env) and (env.id or env.label) == told and not cut):
        return None
    return (
        f"{other.agent} is scored on {env.describe()}{f', cut after {cut} steps' * bool(cut)}, but "
        f"the script of {script.agent} is told only '{told}'. If it builds the same task, give it "
        "same_task: true."
    )


def _of_horizons(horizons: dict[RunGroup, int], longest: Callable[[RunGroup], float]) -> str | None:
    """They matter only if the shorter one has cut an episode."""
    short, long = sorted(horizons, key=horizons.__getitem__)
    if horizons[short] == horizons[long] or longest(short) < horizons[short]:
        return None
    return (
        f"The episodes of {short.agent} were cut after {horizons[short]:,} steps, and those of "
        f"{long.agent} after {horizons[long]:,}. Give the experiment one eval_horizon."
    )


def _longest_episode(scores: Sequence[Scores]) -> float:
    """An exact return takes in episodes of every length."""
    return max(n or float("inf") for each in scores for n in each.policies[-1].lengths)


def _of_kinds(training: RunGroup, other: RunGroup) -> str:
    return (
        f"The scores of {training.agent} are training returns, exploration included, and those of "
        f"{other.agent} are evaluation returns. To score all agents by their last training "
        "episodes, add `returns: training` to the experiment. For a script, `logs: {tag, returns}` "
        "says which returns are read, and of which kind they are."
    )
