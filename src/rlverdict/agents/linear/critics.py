"""Off-policy critics on binary features. `x` and `x_next` hold the indices of the active ones.

Discounts belong to transitions: `gamma` is that of the step into the state, 0 at an episode's
start, and `gamma_next` that of the step out of it, 0 on termination.
"""

from typing import NamedTuple

from rlverdict.agents.linear.softmax import Actor, softmax
from rlverdict.agents.linear.tile_coder import Floats, Indices, add, dot
from rlverdict.envs.tables import TransitionTable
from rlverdict.jit.compiled import compiled

# Decaying numbers are set to 0 below this, since subnormal ones are a hundred times slower.
_NEGLIGIBLE = 1e-150
_SOLVED, _MOST_SWEEPS = 1e-12, 10_000


class Critic(NamedTuple):
    """Each array is [row, feature], with one row for state values or one for each action."""

    w: Floats
    v: Floats
    trace: Floats
    alpha_w: float
    alpha_v: float
    lambda_: float
    beta: float
    """TDRC's penalty on v; 0 for TDC."""


@compiled
def _decay(values: Floats, factor: float) -> None:
    for i in range(len(values)):
        value = factor * values[i]
        values[i] = 0.0 if abs(value) < _NEGLIGIBLE else value


@compiled
def _add_multiple(values: Floats, factor: float, other: Floats) -> None:
    for i in range(len(values)):
        values[i] += factor * other[i]


@compiled
def _inner(a: Floats, b: Floats) -> float:
    """In four sums, which the processor can work on at once."""
    s0 = s1 = s2 = s3 = 0.0
    for block in range(len(a) // 4):
        i = 4 * block
        s0, s1 = s0 + a[i] * b[i], s1 + a[i + 1] * b[i + 1]
        s2, s3 = s2 + a[i + 2] * b[i + 2], s3 + a[i + 3] * b[i + 3]
    for i in range(len(a) - len(a) % 4, len(a)):
        s0 += a[i] * b[i]
    return (s0 + s1) + (s2 + s3)


@compiled
def etd(critic: Critic, x: Indices, delta: float, rho: float, gamma: float, m: float) -> None:
    """ETD(λ) (Sutton, Mahmood and White 2016): e ← ρ(γλe + m·x); w += αδe."""
    trace = critic.trace[0]
    _decay(trace, rho * gamma * critic.lambda_)
    add(trace, x, rho * m)
    _add_multiple(critic.w[0], critic.alpha_w * delta, trace)


@compiled
def gradient_td(
    critic: Critic, row: int, x: Indices, delta: float, decay: float, weight: float
) -> float:
    """What TDC(λ) (Maei 2011), TDRC (Ghiassian et al. 2020) and GQ(λ) (Maei and Sutton 2010) share.

        z ← decay·λ·z + weight·x;  w += α_w·δz;  v += α_v(δz − (v·x)x − βv)

    Returns −α_w(1 − λ)(z·v), with the old v. The caller adds that times γ′x′ to w.
    """
    overlap, estimate = 0.0, dot(critic.v[row], x)
    for each in range(len(critic.w)):
        z, v = critic.trace[each], critic.v[each]
        _decay(z, decay * critic.lambda_)
        if each == row:
            add(z, x, weight)
        overlap += _inner(z, v)
        _add_multiple(critic.w[each], critic.alpha_w * delta, z)
        _decay(v, 1 - critic.alpha_v * critic.beta)
        _add_multiple(v, critic.alpha_v * delta, z)
    add(critic.v[row], x, -critic.alpha_v * estimate)
    return -critic.alpha_w * (1 - critic.lambda_) * overlap


@compiled
def solve_values(
    values: Floats, table: TransitionTable, actor: Actor, gamma: float, x: Indices, pi: Floats
) -> None:
    """The actor's true state values, by sweeps from the last ones. `x` and `pi` are scratch."""
    for _ in range(_MOST_SWEEPS):
        change = 0.0
        for state in range(len(values) - 1, -1, -1):
            x[0], value = state, 0.0
            softmax(actor, x, pi)
            for action in range(len(pi)):
                pair = state * len(pi) + action
                for i in range(table.row_start[pair], table.row_start[pair + 1]):
                    ahead = 0.0 if table.terminated[i] else values[table.next_state[i]]
                    value += pi[action] * table.probability[i] * (table.reward[i] + gamma * ahead)
            change = max(change, abs(value - values[state]) / (1 + abs(value)))
            values[state] = value
        if change < _SOLVED:
            return
