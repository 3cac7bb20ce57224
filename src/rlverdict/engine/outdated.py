"""Why work that release 1 stored may hold wrong numbers, and so cannot be reused."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Literal

import gymnasium as gym

from rlverdict.agents.sb3.detection import outdated_because
from rlverdict.common.randomness import global_state, has_drawn_since
from rlverdict.config import making
from rlverdict.config.environment import EnvSpec
from rlverdict.engine import building, interfaces
from rlverdict.envs import roles
from rlverdict.envs.masks import mask_of
from rlverdict.envs.seeding import seeded_construction
from rlverdict.envs.tables import read_table
from rlverdict.store.fingerprint import KeyFingerprint
from rlverdict.store.inputs.recorder import recording
from rlverdict.store.runs import RunGroup

Stage = Literal["train", "score"]


def faults_of(group: RunGroup) -> dict[Stage, str]:
    """A reason for each stage that must be done again."""
    found: dict[Stage, str] = {}
    with (
        recording(group.project, group.identity, group.evaluation_identity),
        interfaces.quietly(),
        suppress(Exception),  # stored runs need no simulator on this machine
    ):
        for stage, reason in _faults(group):
            found.setdefault(stage, f"in an earlier release, {reason}")
    return found


def _faults(group: RunGroup) -> Iterator[tuple[Stage, str]]:
    if not group.is_built_here:
        return
    trained, scored = group.recipe.env, group.evaluation.env
    yield from (("train", reason) for reason in _of_environment(trained))
    yield from (("score", reason) for reason in _of_environment(scored))
    name = str(group.recipe.agent_class)
    is_ours = name.startswith("rlverdict.")
    with closing(trained.make()) as env:
        actions, observations = env.action_space, env.observation_space
        has_masks = mask_of(env, env.reset(seed=0)[1]) is not None
    if has_masks and building.takes_mask(building.agent_class_of(group.recipe).policy):
        yield "train", "the environment's action masks were ignored"
    if not is_ours and hasattr(building.agent_class_of(group.recipe), "algorithm"):
        arguments = group.recipe.init_kwargs, group.evaluation.policy_kwargs
        yield from filter(None, [outdated_because(*arguments, actions, observations)])
    elif not is_ours and isinstance(actions, gym.spaces.Box):
        yield "score", "actions outside the environment's bounds were scored"
    with closing(scored.make(for_scoring=True)) as env:
        if env.action_space != actions:
            yield "score", "actions outside the evaluation environment's space were scored"


def _of_environment(spec: EnvSpec) -> Iterator[str]:
    own, profile = making.with_own_params(spec), spec.profile
    with seeded_construction(0) as seeds_taken:
        before = global_state()
        env, *_ = making.as_declared(own)
        has_drawn = bool(seeds_taken) or has_drawn_since(before)
    with closing(env):
        if not isinstance(env, gym.Env):
            return
        for each in roles.sorted_out(env, profile.wrappers):
            if each.is_for_training:
                yield f"scores and curves came from {each.name}, which only helps learning"
            if each.is_of_policy:
                yield f"what {each.name} had learnt was not stored with the policy"
        # The well-known simulators draw only a seed, which their first reset replaces.
        if has_drawn and (not spec.is_well_known or read_table(env) is not None):
            yield "what the environment drew as it was built differed between its copies"
    if KeyFingerprint().of(own) != KeyFingerprint().of(spec):
        yield "later copies of the environment got params that the first had changed"
    if profile.changes_action:
        yield "the environment changed the actions that the agent learnt from"
    if profile.needs_reseeding or profile.is_always_alike:
        yield "the environment's randomness did not follow the run's seed"
