"""The default network, and seeded construction of any other."""

import inspect
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, under_key
from rlverdict.common.model import FrozenModel

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_GLOBAL_GENERATOR = threading.RLock()


class MLPShape(FrozenModel):
    """The keyword arguments of the default network."""

    hidden_sizes: tuple[PositiveInt, ...] = (64, 64)
    activation: Literal["tanh", "relu", "elu"] = "tanh"


def mlp(n_inputs: int, n_outputs: int, shape: MLPShape, output_gain: float) -> nn.Sequential:
    """Orthogonal weights, with gain √2 in the hidden layers, and zero biases."""
    sizes = [n_inputs, *shape.hidden_sizes]
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(sizes):
        layers += [_linear(fan_in, fan_out, math.sqrt(2)), _ACTIVATIONS[shape.activation]()]
    return nn.Sequential(*layers, _linear(sizes[-1], n_outputs, output_gain))


def _linear(n_inputs: int, n_outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(n_inputs, n_outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def build_network(
    name: str, make: Any, kwargs: Mapping[str, Any], sizes: tuple[int, int], output_gain: float
) -> nn.Module:
    """The network of the settings `<name>_fn` and `<name>_kwargs`, in evaluation mode.

    `sizes` counts its inputs and outputs. `output_gain` applies to the default network only.
    """
    if make is None:
        with under_key(f"{name}_kwargs"):
            return mlp(*sizes, MLPShape.parse(kwargs), output_gain).eval()
    with under_key(f"{name}_fn"):
        make = import_dotted(make)
    n_inputs, n_outputs = sizes
    contract = (
        f"should take (n_inputs, n_outputs, **{name}_kwargs) and return a torch.nn.Module "
        f"from [batch, {n_inputs}] to [batch, {n_outputs}]"
    )
    try:
        inspect.signature(make).bind(*sizes, **kwargs)
    except TypeError as error:
        raise SettingError((f"{name}_fn",), f"{contract}, but: {error}.") from None
    network = make(*sizes, **kwargs)
    if not isinstance(network, nn.Module):
        raise SettingError((f"{name}_fn",), f"{contract}, not {type(network).__name__}.")
    try:
        with torch.no_grad():  # This also gives lazy layers their weights.
            output = network.cpu().eval()(torch.zeros(2, n_inputs))
    except RuntimeError as error:
        raise SettingError((f"{name}_fn",), f"{contract}, but: {error}") from None
    found = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
    if found != [2, n_outputs]:
        raise SettingError((f"{name}_fn",), f"{contract}, but a batch of 2 gave {found}.")
    return network


@contextmanager
def seeded_torch(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Layers draw from torch's global generator. Seed it from `rng`, and restore it afterwards."""
    seed = int(rng.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def usable_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError):
        problem = f"torch cannot use '{name}' on this machine. Use cpu, or auto for a GPU if any."
        raise SettingError(("device",), problem) from None
