"""What SAC and TD3 do around a step of the environment, as kernels that call traced code."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.deep.replay import Columns
from rlverdict.fast.envs.draws import Source, normal, normal32, uniform
from rlverdict.fast.envs.stepping import EnvArrays, may_step, observe, step
from rlverdict.fast.fused.sampling import Doubles, ReplayRule, gather
from rlverdict.jit.addresses import call, doubles_at, floats_at
from rlverdict.jit.kernel import Floats, exact_kernel

STEPS, ADDED, UPDATES = range(3)
OBSERVED, NEXT = range(2)
CHOICE, ACTION, LOW, HIGH = range(4)
# The columns of a row of `Loop.traces`. From INPUTS on come pairs of an address and a count.
CODE, TABLE, OUTPUT, N_OUTPUTS, BATCH, INPUTS = 0, 1, 2, 3, 4, 9


class Loop(NamedTuple):
    learning_starts: int
    train_freq: int
    updates_per_round: int
    is_sac: bool
    action_noise: float
    """TD3's σ, or −1 for none."""
    actor: tuple[int, int, int, int]
    """The addresses of its code, of that code's argument, of its input and of its output."""
    rule: ReplayRule
    source: Source
    counts: NDArray[np.int64]
    """STEPS and ADDED in all, and UPDATES since the schedule began."""
    observations: Floats
    actions: Floats
    traces: NDArray[np.int64]
    """For each update, where its trace lies. An input with a count of 0 takes the next of
    `numbers`, and any other takes that many normal draws."""
    numbers: Doubles
    """For each update, its inputs beforehand and its outputs afterwards."""
    scaling: Doubles
    draws: Doubles
    features: Floats
    returns: Doubles
    places: NDArray[np.int64]


@exact_kernel
def run_steps(loop: Loop, columns: Columns, copies: EnvArrays) -> bool:
    """On a compiled environment. False if the actor's output was not finite."""
    observation = copies.observations[0]
    while may_step(copies):
        observe(copies, 0)
        for j in range(len(observation)):
            loop.observations[OBSERVED, j] = observation[j]
        if not act(loop):
            return False
        h = copies.h[0]
        reward, terminated, _ = step(copies, 0, np.float64(loop.actions[ACTION, 0]))
        for j in range(len(observation)):
            loop.observations[NEXT, j] = observation[j]
        learn(loop, columns, reward, terminated, h)
    return True


@exact_kernel
def act(loop: Loop) -> bool:
    """`explore` and `to_action`."""
    actions, n, one = loop.actions, loop.actions.shape[1], np.float32(1)
    if loop.counts[STEPS] < loop.learning_starts:
        for j in range(n):
            actions[CHOICE, j] = uniform(loop.source, -1.0, 2.0)
    else:
        inputs, outputs = floats_at(loop.actor[2]), floats_at(loop.actor[3])
        for j in range(loop.observations.shape[1]):
            inputs[j] = loop.observations[OBSERVED, j]
        call(loop.actor[0], loop.actor[1])
        for j in range(n):
            mean, log_std = outputs[j], outputs[n + j] if loop.is_sac else one
            if not (math.isfinite(mean) and math.isfinite(log_std)):
                return False
            if loop.is_sac:
                bounded = min(max(log_std, np.float32(-20)), np.float32(2))
                mean += np.exp(bounded) * normal32(loop.source)
            actions[CHOICE, j] = np.tanh(mean)
    for j in range(n):
        if loop.action_noise >= 0:
            noisy = actions[CHOICE, j] + loop.action_noise * normal(loop.source)
            actions[CHOICE, j] = min(max(noisy, -1.0), 1.0)
        low, high = actions[LOW, j], actions[HIGH, j]
        action = low + (actions[CHOICE, j] + one) / np.float32(2) * (high - low)
        actions[ACTION, j] = min(max(action, low), high)
    return True


@exact_kernel
def learn(loop: Loop, columns: Columns, reward: float, terminated: bool, h: int) -> None:
    """Replay must have room."""
    counts, row = loop.counts, loop.counts[ADDED] % loop.rule.capacity
    columns.rewards[row], columns.terminated[row], columns.stages[row] = reward, terminated, h
    for j in range(loop.observations.shape[1]):
        columns.frames[row, j] = loop.observations[OBSERVED, j]
        columns.next_frames[row, j] = loop.observations[NEXT, j]
    for j in range(loop.actions.shape[1]):
        columns.choices[row, j] = loop.actions[CHOICE, j]
    counts[STEPS] += 1
    counts[ADDED] += 1
    if counts[STEPS] % loop.train_freq == 0 and counts[STEPS] > loop.learning_starts:
        for _ in range(loop.updates_per_round):
            _update(loop, columns, loop.traces[counts[UPDATES]], loop.numbers[counts[UPDATES]])
            counts[UPDATES] += 1


@exact_kernel
def _update(loop: Loop, columns: Columns, trace: NDArray[np.int64], numbers: Doubles) -> None:
    draws, features, returns, starts = loop.draws, loop.features, loop.returns, loop.places[0]
    for i in range(len(draws)):
        draws[i] = uniform(loop.source, 0.0, 1.0)
    n_added, ends = loop.counts[ADDED], loop.places[1]
    gather(loop.rule, loop.scaling, columns, n_added, draws, features, returns, starts, ends)
    now, choices = floats_at(trace[BATCH]), floats_at(trace[BATCH + 1])
    rewards, following = floats_at(trace[BATCH + 2]), floats_at(trace[BATCH + 3])
    discounts, width, n = floats_at(trace[BATCH + 4]), features.shape[2], loop.actions.shape[1]
    for i in range(len(draws)):
        rewards[i], discounts[i] = returns[0, i], returns[1, i]
        for j in range(width):
            now[i * width + j], following[i * width + j] = features[0, i, j], features[1, i, j]
        for j in range(n):
            choices[i * n + j] = columns.choices[starts[i], j]
    taken = 0
    for k in range(INPUTS, len(trace), 2):
        if trace[k] and not trace[k + 1]:
            floats_at(trace[k])[0] = numbers[taken]
            taken += 1
        for i in range(trace[k + 1]):
            floats_at(trace[k])[i] = normal32(loop.source)
    call(trace[CODE], trace[TABLE])
    for i in range(trace[N_OUTPUTS]):
        numbers[i] = doubles_at(trace[OUTPUT])[i]
