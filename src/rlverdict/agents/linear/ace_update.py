"""ACE's update (Imani, Graves and White 2018; Graves, Imani, Kumaraswamy and White 2023)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.linear.critics import Critic, etd, gradient_td, solve_values
from rlverdict.agents.linear.softmax import Actor, reinforce, softmax
from rlverdict.agents.linear.tile_coder import Floats, Indices, TileCoder, add, dot, encode
from rlverdict.envs.tables import TransitionTable
from rlverdict.jit.compiled import compiled

ETD, GRADIENT_TD, GQ, EXACT = range(4)
CARRIED = GAMMA, RHO, FOLLOW_ON, IS_START, STEPS = range(5)
"""The entries of `Emphasis.carried`, which one step leaves for the next."""


class Steps(NamedTuple):
    """Consecutive transitions; `mu` is the behaviour's probability of the action taken."""

    state: Floats
    action: Indices
    mu: Floats
    reward: Floats
    next_state: Floats
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]


class Emphasis(NamedTuple):
    eta: float
    episodic: bool
    normalize: bool
    direct: bool
    alpha_f: float
    f: Floats
    carried: Floats


class Rule(NamedTuple):
    critic: int
    gamma: float
    alpha_a: float


class Scratch(NamedTuple):
    x: Indices
    x_next: Indices
    pi: Floats
    pi_next: Floats


@compiled
def _follow_on(emphasis: Emphasis, x: Indices, interest: float) -> float:
    """F = i + γ·ρ₋₁·F₋₁, or a linear estimate that is moved towards it."""
    carried = emphasis.carried
    own = interest * (1 - carried[GAMMA]) if emphasis.normalize else interest
    target = own + carried[GAMMA] * carried[RHO] * carried[FOLLOW_ON]
    if not emphasis.direct:
        return target
    if carried[STEPS] > 0:
        add(emphasis.f, x, emphasis.alpha_f * (target - dot(emphasis.f, x)))
    return dot(emphasis.f, x)


@compiled
def update(
    steps: Steps,
    rule: Rule,
    coder: TileCoder,
    actor: Actor,
    critic: Critic,
    emphasis: Emphasis,
    table: TransitionTable,
    scratch: Scratch,
) -> bool:
    """Learn from `steps` in order. False if a number overflowed.

    With M = (1 − η)·i + η·F, the actor follows ρ·M·δ·∇log π(a|s), or M·Σ_b q(s, b)·∇π(b|s)
    when the critic is GQ. Both use the critic as it stood before the step.
    """
    x, x_next, pi, pi_next = scratch
    w, carried, n_actions = critic.w, emphasis.carried, len(pi)
    for t in range(len(steps.action)):
        action, gamma = steps.action[t], carried[GAMMA]
        gamma_next = 0.0 if steps.terminated[t] else rule.gamma
        if rule.critic == EXACT:
            solve_values(w[0], table, actor, rule.gamma, x, pi)
        encode(coder, steps.state[t], x)
        encode(coder, steps.next_state[t], x_next)
        softmax(actor, x, pi)
        rho = pi[action] / steps.mu[t]
        interest = carried[IS_START] if emphasis.episodic else 1.0
        follow_on = _follow_on(emphasis, x, interest)
        size = rule.alpha_a * ((1 - emphasis.eta) * interest + emphasis.eta * follow_on)

        if rule.critic == GQ:
            softmax(actor, x_next, pi_next)
            value = value_next = 0.0
            for b in range(n_actions):
                value += pi[b] * dot(w[b], x)
                value_next += pi_next[b] * dot(w[b], x_next)
            for b in range(n_actions):
                reinforce(actor, x, b, size * pi[b] * (dot(w[b], x) - value))
            delta = steps.reward[t] + gamma_next * value_next - dot(w[action], x)
        else:
            delta = steps.reward[t] + gamma_next * dot(w[0], x_next) - dot(w[0], x)
            for b in range(n_actions):
                reinforce(actor, x, b, size * rho * delta * ((b == action) - pi[b]))

        if rule.critic == ETD:
            m = critic.lambda_ * interest + (1 - critic.lambda_) * follow_on
            etd(critic, x, delta, rho, gamma, m)
        elif rule.critic != EXACT:
            row, weight = (action, 1.0) if rule.critic == GQ else (0, rho)
            correction = gamma_next * gradient_td(critic, row, x, delta, rho * gamma, weight)
            for b in range(len(w)):
                add(w[b], x_next, correction * (pi_next[b] if rule.critic == GQ else 1.0))

        is_over = steps.terminated[t] or steps.truncated[t]
        carried[GAMMA], carried[IS_START] = 0.0 if is_over else rule.gamma, is_over
        carried[RHO], carried[FOLLOW_ON] = rho, follow_on
        carried[STEPS] += 1
        if not math.isfinite(size * rho * delta):
            return False
    return True
