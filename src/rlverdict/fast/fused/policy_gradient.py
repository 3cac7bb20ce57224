"""Every gradient step of one PPO or A2C update, in one call. The references are the `update`
methods of those agents."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.action_parts import PENALTY
from rlverdict.fast.fused.descent import Descent, descend
from rlverdict.fast.fused.matrices import clear
from rlverdict.fast.fused.mlp import Mlp, backward, forward
from rlverdict.jit.kernel import Floats, kernel

Doubles = NDArray[np.float64]
Rows = NDArray[np.int64]

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NEGLIGIBLE = 1e-16  # Products of smaller slopes may be denormal, and slow.


class Networks(NamedTuple):
    """The two share one array of parameters. Their `rows` is the size of a minibatch."""

    actor: Mlp
    critic: Mlp
    log_std: Floats
    """Empty for discrete actions."""
    log_std_gradient: Floats
    inputs: Floats
    outputs: Floats
    estimates: Floats
    """These three hold one minibatch. Slopes of the loss replace the last two in place."""


class Experience(NamedTuple):
    """One row for each transition. A discrete choice is its index as a float, then any mask."""

    features: Floats
    choices: Floats
    log_probs: Doubles
    advantages: Doubles
    returns: Doubles


class LossSettings(NamedTuple):
    is_clipped: bool
    """PPO's surrogate, or else A2C's log π·Â."""
    eps_clip: float
    normalize_advantage: bool
    entr_coef: float
    vf_coef: float


@kernel
def accumulate_errors(errors: Doubles, goes_on: NDArray[np.bool_], decay: float) -> None:
    """Turn δ into Â in place, as `generalised_advantages` does. Both are [step, environment]."""
    for t in range(len(errors) - 2, -1, -1):
        for i in range(errors.shape[1]):
            if goes_on[t, i]:
                errors[t, i] += decay * errors[t + 1, i]


@kernel
def update(
    networks: Networks,
    descent: Descent,
    experience: Experience,
    orders: Rows,
    objective: LossSettings,
    learning_rate: float,
) -> tuple[float, float, float, float]:
    """One epoch for each row of `orders`. It fills in `experience.log_probs` first.

    Returns the mean policy loss, value loss and entropy, and the last gradient's norm. It stops
    at a norm that is not finite.
    """
    actor, size = networks.actor, networks.actor.rows
    if objective.is_clipped:
        for first in range(0, len(experience.features), size):
            features = experience.features[first : first + size]
            forward(actor, features, networks.outputs)
            for i in range(len(features)):
                choice, outputs = experience.choices[first + i], networks.outputs[i]
                experience.log_probs[first + i] = _judge(outputs, choice, networks.log_std)[0]
    policy_loss, value_loss, entropy, norm, n = 0.0, 0.0, 0.0, 0.0, 0
    for epoch in range(len(orders)):
        for first in range(0, orders.shape[1], size):
            rows = orders[epoch][first : first + size]
            inputs = networks.inputs[: len(rows)]
            for i in range(len(rows)):
                source, target = experience.features[rows[i]], inputs[i]
                for j in range(len(target)):
                    target[j] = source[j]
            forward(actor, inputs, networks.outputs)
            loss, spread = _policy_slopes(networks, experience, rows, objective)
            backward(actor, inputs, networks.outputs)
            forward(networks.critic, inputs, networks.estimates)
            value_loss += _value_slopes(networks.estimates, experience.returns, rows, objective)
            backward(networks.critic, inputs, networks.estimates)
            policy_loss, entropy, n = policy_loss + loss, entropy + spread, n + 1
            norm = descend(descent, actor.values, actor.gradient, learning_rate)
            if not math.isfinite(norm):
                return policy_loss / n, value_loss / n, entropy / n, norm
    return policy_loss / n, value_loss / n, entropy / n, norm


@kernel
def _judge(outputs: Floats, choice: Floats, log_std: Floats) -> tuple[float, float]:
    """The choice's log-probability, and the entropy. Logits become log-probabilities in place,
    and means become the choice's distance from them, in deviations."""
    if len(log_std):
        squares, log_scale = 0.0, 0.0
        for j in range(len(outputs)):
            outputs[j] = (choice[j] - outputs[j]) * math.exp(-log_std[j])
            squares += outputs[j] * outputs[j]
            log_scale += log_std[j] + _HALF_LOG_2PI
        return -0.5 * squares - log_scale, log_scale + len(outputs) / 2
    for j in range(1, len(choice)):
        if choice[j] == 0:
            outputs[j - 1] -= PENALTY
    largest, total, weighted = outputs[0], 0.0, 0.0
    for j in range(len(outputs)):
        largest = max(largest, outputs[j])
    for j in range(len(outputs)):
        outputs[j] -= largest
        weight = math.exp(outputs[j])
        total, weighted = total + weight, weighted + weight * outputs[j]
    log_total = math.log(np.float32(total))
    for j in range(len(outputs)):
        outputs[j] -= log_total
    return outputs[int(choice[0])], log_total - weighted / total


@kernel
def _policy_slopes(
    networks: Networks, experience: Experience, rows: Rows, objective: LossSettings
) -> tuple[float, float]:
    """Replace the actor's outputs by the loss's slopes. Returns the policy loss and the entropy."""
    log_std, log_std_gradient, share = networks.log_std, networks.log_std_gradient, 1 / len(rows)
    centre, scale = 0.0, 1.0
    if objective.normalize_advantage and len(rows) > 1:
        centre, scale = _standardiser(experience.advantages, rows)
    clear(log_std_gradient)
    total_gain, total_entropy, entropy_weight = 0.0, 0.0, share * objective.entr_coef
    for i in range(len(rows)):
        outputs, choice = networks.outputs[i], experience.choices[rows[i]]
        log_prob, entropy = _judge(outputs, choice, log_std)
        advantage = (experience.advantages[rows[i]] - centre) * scale
        gain, pull = log_prob * advantage, advantage  # pull is ∂gain/∂log π.
        if objective.is_clipped:
            ratio = math.exp(np.float32(log_prob - experience.log_probs[rows[i]]))
            gain = pull = ratio * advantage
            most = advantage + abs(advantage) * objective.eps_clip
            if gain > most:
                gain, pull = most, 0.0
        total_gain, total_entropy, pull = total_gain + gain, total_entropy + entropy, share * pull
        for j in range(len(outputs)):
            if len(log_std):
                log_std_gradient[j] -= pull * (outputs[j] * outputs[j] - 1) + entropy_weight
                slope = -pull * outputs[j] * math.exp(-log_std[j])
            else:
                slope = math.exp(outputs[j]) * (pull + entropy_weight * (outputs[j] + entropy))
                slope -= pull * (j == choice[0])
            outputs[j] = 0.0 if abs(slope) < _NEGLIGIBLE else slope
    return -share * total_gain, share * total_entropy


@kernel
def _standardiser(advantages: Doubles, rows: Rows) -> tuple[float, float]:
    total, squares = 0.0, 0.0
    for i in range(len(rows)):
        total += advantages[rows[i]]
    mean = total / len(rows)
    for i in range(len(rows)):
        squares += (advantages[rows[i]] - mean) * (advantages[rows[i]] - mean)
    return mean, 1 / (math.sqrt(squares / (len(rows) - 1)) + 1e-8)


@kernel
def _value_slopes(
    estimates: Floats, returns: Doubles, rows: Rows, objective: LossSettings
) -> float:
    """Replace the critic's outputs by the loss's slopes. Returns the mean squared error."""
    squares, weight = 0.0, 2 * objective.vf_coef / len(rows)
    for i in range(len(rows)):
        error = estimates[i, 0] - returns[rows[i]]
        squares += error * error
        estimates[i, 0] = weight * error
    return squares / len(rows)
