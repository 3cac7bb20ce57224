"""The parameters of torch modules as one flat array, which both torch and the kernels use."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from rlverdict.fast.fused.mlp import Mlp
from rlverdict.jit.kernel import LINE, Floats, aligned_zeros

# Beyond this the time goes to large products, which torch does as well and on many threads.
_MOST_WEIGHTS = 300_000
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_small_mlp(network: nn.Module) -> bool:
    """Whether `network` is a Sequential of plain Linear layers, with only Tanh or only ReLU
    between them, in float32 on the CPU, with nothing frozen, shared or hooked."""
    if type(network) is not nn.Sequential or len(network) % 2 == 0:
        return False
    layers, parameters = list(network), list(network.parameters())
    return (
        all(type(layer) is nn.Linear for layer in layers[::2])
        and {type(layer) for layer in layers[1::2]} in (set(), {nn.Tanh}, {nn.ReLU})
        and len(parameters) == len(layers) + 1
        and all(a.out_features == b.in_features for a, b in pairwise(_linear(network)))
        and not any(getattr(module, hooks) for module in (network, *layers) for hooks in _HOOKS)
        and all(p.requires_grad and p.is_cpu and p.dtype == torch.float32 for p in parameters)
        and sum(p.numel() for p in parameters) <= _MOST_WEIGHTS
    )


class FlatParameters:
    """Moves the parameters of `modules` into `values`, and leaves views in their place.

    So nothing is ever converted: a kernel's step shows in the modules, and `load_state_dict`
    shows in `values`. A pickle restores the link. Equal architectures get equal layouts, so
    `target.values[:] = online.values` copies a network.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self.modules = tuple(modules)
        self._parameters = list(nn.ModuleList(modules).parameters())
        lengths = [_whole_lines(parameter.numel()) for parameter in self._parameters]
        *starts, size = accumulate(lengths, initial=0)
        self._starts = dict(zip(self._parameters, starts, strict=True))
        self._transposed = {
            layer.weight
            for module in modules
            if isinstance(module, nn.Sequential)
            for layer in _linear(module)[:-1]
        }
        self.values, self.gradient = aligned_zeros(size), aligned_zeros(size)
        self._mlps: dict[tuple[nn.Module, int], Mlp] = {}
        for parameter in self._parameters:
            view = self.part(self.values, parameter)
            view[...] = parameter.numpy(force=True)
            parameter.data = torch.from_numpy(view)
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.modules,)

    def part(self, flat: Floats, parameter: torch.Tensor) -> Floats:
        """The view of `values` or `gradient` that belongs to `parameter`, in its shape."""
        own = flat[self._starts[cast(nn.Parameter, parameter)] :][: parameter.numel()]
        shape = tuple(parameter.shape)
        return own.reshape(shape[::-1]).T if parameter in self._transposed else own.reshape(shape)

    def holds(self, modules: Sequence[nn.Module]) -> bool:
        """Whether these are its modules, and none has been given other memory since."""
        found = [parameter.data_ptr() for module in modules for parameter in module.parameters()]
        return tuple(modules) == self.modules and found == self._addresses

    def mlp(self, network: nn.Module, rows: int) -> Mlp:
        """One of the modules, which `is_small_mlp`, ready for backward passes of up to `rows`.

        Ask each time: the answer is cached here, and one kept elsewhere would not survive a pickle.
        """
        if (network, rows) not in self._mlps:
            layers = [
                (one.in_features, one.out_features, *(self._starts[p] for p in one.parameters()))
                for one in _linear(network)
            ]
            activations = _whole_lines(rows * max(layer[1] for layer in layers))
            matrix = _whole_lines(max((n * m for n, m, _, _ in layers[1:-1]), default=1))
            self._mlps[network, rows] = Mlp(
                np.array(layers, np.int64),
                self.values,
                self.gradient,
                aligned_zeros(len(layers) - 1, activations),
                aligned_zeros(3, max(activations, matrix)),
                rows,
                any(isinstance(layer, nn.ReLU) for layer in network.children()),
            )
        return self._mlps[network, rows]


def _linear(network: nn.Module) -> list[nn.Linear]:
    return [layer for layer in network.children() if isinstance(layer, nn.Linear)]


def _whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE
