"""One gradient step: global norm clipping, then Adam, RAdam or RMSprop."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.radam import radam
from torch.optim.rmsprop import rmsprop
from torch.overrides import handle_torch_function, has_torch_function_unary

from rlverdict.agents.history import Diverged

EPSILON = 1e-5  # Stable-Baselines3's value for PPO and A2C; torch's default is 1e-8.
BAD_WEIGHTS = "a network's weights hold a NaN or an infinite number"


def require_finite_norm(norm: float, loss: float | Tensor) -> None:
    if not math.isfinite(norm):
        raise Diverged(f"the loss is {float(loss):.3g} and its gradient's norm is {norm}")


class Optimizer:
    """torch's update rules, applied to all gradients as one flat vector.

    On small networks the cost is per tensor, not per number. The classes of `torch.optim` would
    also import torch's compiler, which takes longer than a short run.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rule: Literal["adam", "radam", "rmsprop"],
        max_grad_norm: float | None,
        epsilon: float = EPSILON,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.rule, self.epsilon = rule, epsilon
        self.max_grad_norm = math.inf if max_grad_norm is None else max_grad_norm
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self.mean = self.parameters[0].new_zeros(sum(self.sizes))
        self.mean_square = torch.zeros_like(self.mean)
        self.n_steps = torch.zeros((), device=self.mean.device if rule == "adam" else "cpu")

    def step(self, loss: Tensor, learning_rate: float) -> None:
        if has_torch_function_unary(loss):  # as while the step is traced
            return handle_torch_function(Optimizer.step, (loss,), self, loss, learning_rate)
        gradient = _flat(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        norm = torch.linalg.vector_norm(gradient).item()
        require_finite_norm(norm, loss.detach())
        if norm > self.max_grad_norm:
            gradient *= self.max_grad_norm / (norm + 1e-6)
        changes = self._change(gradient, learning_rate).split_with_sizes(self.sizes)
        with torch.no_grad():
            for parameter, change in zip(self.parameters, changes, strict=True):
                parameter.add_(change.view_as(parameter))
        return None

    def require_finite_weights(self) -> None:
        with torch.no_grad():
            if not _flat(self.parameters).isfinite().all():
                raise Diverged(BAD_WEIGHTS)

    def _change(self, gradient: Tensor, learning_rate: float) -> Tensor:
        """No rule reads the weights, so a step from zero is the change itself."""
        change = torch.zeros_like(gradient)
        if self.rule == "adam":
            adam(
                [change],
                [gradient],
                [self.mean],
                [self.mean_square],
                [],
                [self.n_steps],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=0.0,
                eps=self.epsilon,
                maximize=False,
            )
        elif self.rule == "radam":
            radam(
                [change],
                [gradient],
                [self.mean],
                [self.mean_square],
                [self.n_steps],
                foreach=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=0.0,
                eps=self.epsilon,
            )
        else:
            rmsprop(
                [change],
                [gradient],
                [self.mean_square],
                [],
                [],
                [self.n_steps],
                foreach=False,
                lr=learning_rate,
                alpha=0.99,
                eps=self.epsilon,
                weight_decay=0.0,
                momentum=0.0,
                centered=False,
            )
        return change


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
