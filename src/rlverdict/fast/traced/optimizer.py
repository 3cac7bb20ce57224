"""`Optimizer.step` as nodes: one pass over each weight, where torch's rules would take ten."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rlverdict.agents.deep.optimizer import Optimizer

if TYPE_CHECKING:
    from rlverdict.fast.traced.recorder import Recorder


def record_step(recorder: "Recorder", optimizer: Optimizer, loss: Tensor, rate: Tensor) -> Tensor:
    """Returns the gradient's norm before clipping."""
    graph, weights = recorder.graph, optimizer.parameters
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    with torch.no_grad():
        total = torch.zeros(())
        with recorder.paused():
            flat = [graph.contiguous(gradient) for gradient in gradients]
            for gradient in flat:
                graph.loop("square", total, gradient, reduction="plus")
        norm, limit = total.sqrt(), optimizer.max_grad_norm
        scale = torch.where(norm > limit, limit / (norm + 1e-6), 1.0)
        optimizer.n_steps.add_(1)
        numbers = _numbers(optimizer, optimizer.n_steps.double(), rate.double())
        with recorder.paused():
            moments = (
                each.split(optimizer.sizes) for each in (optimizer.mean, optimizer.mean_square)
            )
            for weight, gradient, *own in zip(weights, flat, *moments, strict=True):
                state = [graph.contiguous(weight), *(each.view(weight.shape) for each in own)]
                graph.loop("descend", state, *state, gradient, scale, *numbers)
                if state[0] is not weight:
                    graph.loop("copy", weight, state[0])
    # As after a real step, autograd must refuse a loss that was computed from the old weights.
    torch.autograd.graph.increment_version(weights)
    return norm


def _numbers(optimizer: Optimizer, t: Tensor, rate: Tensor) -> tuple[Any, ...]:
    """The shares of a new gradient in the mean m and the mean square v, then a, b and c of the
    step a·m / (b·√v + c)."""
    epsilon = optimizer.epsilon
    if optimizer.rule == "rmsprop":
        return 1.0, 0.01, rate, 1.0, epsilon
    rate, unspent = rate / (1 - 0.9**t), 0.999**t
    root = (1 - unspent).sqrt()
    if optimizer.rule == "adam":
        return 0.1, 0.001, rate, 1 / root, epsilon
    # RAdam (Liu et al. 2020) leaves v out until its variance is bounded.
    longest = 2 / (1 - 0.999) - 1
    rho = longest - 2 * t * unspent / (1 - unspent)
    rectifier = ((rho - 4) * (rho - 2) * longest / ((longest - 4) * (longest - 2) * rho)).sqrt()
    uses_v = rho > 5
    rate = rate * torch.where(uses_v, rectifier * root, 1.0)
    return 0.1, 0.001, rate, uses_v, torch.where(uses_v, epsilon, 1.0)
