"""A rollout on compiled environments, which draws and rounds as the agent's own loop does."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.fast.envs.draws import Source, gumbel, normal32
from rlverdict.fast.envs.stepping import EnvArrays, may_step, observe, step
from rlverdict.fast.fused.mlp import Mlp, forward
from rlverdict.jit.kernel import Floats, exact_kernel


class ActorKernel(NamedTuple):
    net: Mlp
    deviation: Floats
    """Empty for discrete actions."""
    outputs: Floats
    """Room for one row for each copy of the environment."""
    source: Source


class RolloutColumns(NamedTuple):
    """The arrays of a `Rollout`."""

    features: Floats
    choices: Floats
    rewards: NDArray[np.float64]
    h: NDArray[np.int64]
    terminated: NDArray[np.bool_]
    next_observations: Floats


@exact_kernel
def collect(
    actor: ActorKernel, copies: EnvArrays, rollout: RolloutColumns, played: int
) -> tuple[int, bool]:
    """Play on from entry `played`, until the rollout is full or the copies may not step.

    Returns the entries played in all, and whether the actor's outputs were all finite.
    """
    n_envs = len(copies.h)
    while played < len(rollout.h) and may_step(copies):
        turn = played % n_envs
        if turn == 0:
            for copy in range(n_envs):
                observe(copies, copy)
                _copy(copies.observations[copy], rollout.features[played + copy])
            forward(actor.net, copies.observations, actor.outputs)
            for copy in range(n_envs):
                if not _choose(actor, actor.outputs[copy], rollout.choices[played + copy]):
                    return played, False
        rollout.h[played] = copies.h[turn]
        reward, terminated, _ = step(copies, turn, np.float64(rollout.choices[played, 0]))
        rollout.rewards[played], rollout.terminated[played] = reward, terminated
        _copy(copies.observations[turn], rollout.next_observations[played])
        played += 1
    return played, True


@exact_kernel
def _choose(actor: ActorKernel, outputs: Floats, choice: Floats) -> bool:
    """`sample` of `DiagonalGaussian` or of `Softmax`. False if an output is not finite."""
    best = -math.inf
    for j in range(len(outputs)):
        if not math.isfinite(outputs[j]):
            return False
        if len(actor.deviation):
            choice[j] = outputs[j] + actor.deviation[j] * normal32(actor.source)
            continue
        score = outputs[j] + gumbel(actor.source, 0.0, 1.0)
        if score > best:
            best, choice[0] = score, j
    return True


@exact_kernel
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]
