"""Choosing a rollout's actions in kernels, which draw and round as the agent's own loop does."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.features import CLIP, EPSILON
from rlverdict.agents.deep.rollout import BAD_OUTPUTS
from rlverdict.agents.history import Diverged
from rlverdict.fast.envs.compiled_envs import CompiledEnvs
from rlverdict.fast.envs.draws import Source, gumbel, normal32, source_of
from rlverdict.fast.envs.stepping import EnvArrays, may_step, observe, step
from rlverdict.fast.fused.mlp import Mlp, forward
from rlverdict.jit.addresses import call
from rlverdict.jit.kernel import Floats, exact_kernel

_NONE = np.zeros(0, np.float32)
_NO_MLP = Mlp(np.zeros((0, 4), np.int64), _NONE, _NONE, _NONE[None], _NONE[None], 0, False)


class ActorKernel(NamedTuple):
    net: Mlp
    traced: tuple[int, int]
    """In place of `net`: the address of a traced network's code, and its argument. Or zeros."""
    inputs: Floats
    outputs: Floats
    """Each has a row for each copy of the environment."""
    deviation: Floats
    """Empty for discrete actions."""
    moments: NDArray[np.float64]
    """[mean, variance or count; feature]. It has no columns if nothing is normalised."""
    source: Source


class RolloutColumns(NamedTuple):
    """The arrays of a `Rollout`."""

    features: Floats
    choices: Floats
    rewards: NDArray[np.float64]
    h: NDArray[np.int64]
    terminated: NDArray[np.bool_]
    next_observations: Floats


class Actor:
    """Within `with`, kernels choose actions. Afterwards the agent has their statistics."""

    def __init__(self, agent: Any, network: Any) -> None:
        """`network` is an `Mlp` or a trace."""
        self._moments = agent.features.moments
        self._log_std = getattr(agent.distribution, "log_std", None)
        n_outputs, width = agent.distribution.n_outputs, agent.features.size
        if isinstance(network, Mlp):
            inputs, outputs = (
                np.empty((len(agent.envs), n), np.float32) for n in (width, n_outputs)
            )
            net, traced = network, (0, 0)
        else:
            inputs, outputs = network.inputs[0], network.output
            net, traced = _NO_MLP, network.program.entry
        deviation = np.zeros(0 if self._log_std is None else n_outputs, np.float32)
        moments = np.zeros((3, 0 if self._moments is None else width))
        source = source_of(agent.training_rng)
        self._kernel = ActorKernel(net, traced, inputs, outputs, deviation, moments, source)

    def __enter__(self) -> ActorKernel:
        kernel, moments = self._kernel, self._moments
        if self._log_std is not None:
            np.exp(self._log_std.numpy(force=True), out=kernel.deviation)
        if moments is not None:
            kernel.moments[:2], kernel.moments[2] = (moments.mean, moments.variance), moments.count
        return kernel

    def __exit__(self, *_: object) -> None:
        if (moments := self._moments) is not None:
            moments.mean, moments.variance, counts = self._kernel.moments.copy()
            moments.count = float(counts[0])


def collect_compiled(agent: Any, actor: ActorKernel, envs: CompiledEnvs, limit: Limit) -> None:
    rollout = agent.rollout
    columns = RolloutColumns(*(getattr(rollout, name) for name in RolloutColumns._fields))
    while rollout.played < rollout.size and not agent.history.reached(limit):
        with envs.block(limit) as copies:
            rollout.played, is_finite = _collect(actor, copies, columns, rollout.played)
        if not is_finite:
            raise Diverged(BAD_OUTPUTS)


def collect_in_python(agent: Any, actor: ActorKernel, limit: Limit) -> None:
    """The environments step in Python. It stops if one of them brings an action mask."""
    rollout, envs, history = agent.rollout, agent.envs, agent.history
    to_action, inputs, n_envs = agent.distribution.to_action, actor.inputs, len(envs)
    while (i := rollout.played) < rollout.size and not history.reached(limit):
        if i % n_envs == 0:
            for copy, env in enumerate(envs):
                inputs[copy] = np.asarray(env.observe()).reshape(inputs.shape[1])
                if env.action_mask is not None:
                    return
            if not _plan(actor, rollout.features, rollout.choices, i):
                raise Diverged(BAD_OUTPUTS)
        transition = envs[i % n_envs].play(to_action(rollout.choices[i]))
        rollout.add(transition, transition.reward)


@exact_kernel
def _collect(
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
                _copy(copies.observations[copy], actor.inputs[copy])
            if not _plan(actor, rollout.features, rollout.choices, played):
                return played, False
        rollout.h[played] = copies.h[turn]
        reward, terminated, _ = step(copies, turn, np.float64(rollout.choices[played, 0]))
        rollout.rewards[played], rollout.terminated[played] = reward, terminated
        _copy(copies.observations[turn], rollout.next_observations[played])
        played += 1
    return played, True


@exact_kernel
def _plan(actor: ActorKernel, features: Floats, choices: Floats, first: int) -> bool:
    """One round, from the observations in `actor.inputs`. False if an output is not finite."""
    _normalise(actor.inputs, actor.moments)
    for copy in range(len(actor.inputs)):
        _copy(actor.inputs[copy], features[first + copy])
    if actor.traced[0]:
        call(actor.traced[0], actor.traced[1])
    else:
        forward(actor.net, actor.inputs, actor.outputs)
    for copy in range(len(actor.inputs)):
        if not _choose(actor, actor.outputs[copy], choices[first + copy]):
            return False
    return True


@exact_kernel
def _normalise(rows: Floats, moments: NDArray[np.float64]) -> None:
    """`ObservationFeatures.normalised` with `learn`, in place."""
    n = len(rows)
    for j in range(moments.shape[1]):
        total = squares = 0.0
        for i in range(n):
            total += rows[i, j]
        for i in range(n):
            squares += (rows[i, j] - total / n) ** 2
        moments[2, j] += n
        share, shift = n / moments[2, j], total / n - moments[0, j]
        moments[0, j] += share * shift
        moments[1, j] = (1 - share) * (moments[1, j] + share * shift**2) + share * (squares / n)
        for i in range(n):
            scaled = (rows[i, j] - moments[0, j]) / math.sqrt(moments[1, j] + EPSILON)
            rows[i, j] = min(max(scaled, -CLIP), CLIP)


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
