"""The default network, and seeded construction of any other."""

import inspect
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from rlverdict.agents.deep.encoder import ImageEncoder
from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, under_key
from rlverdict.common.model import FrozenModel

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_GLOBAL_GENERATOR = threading.RLock()
_WEIGHTS_WORTH_A_GPU = 500_000


class MLPShape(FrozenModel):
    """The keyword arguments of the default network."""

    other_spellings: ClassVar[Mapping[str, str]] = {"net_arch": "hidden_sizes"}

    hidden_sizes: tuple[PositiveInt, ...] = (64, 64)
    """The width of each hidden layer."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    """Applied after each hidden layer."""
    layer_norm: bool = False
    """Put a LayerNorm before each activation, a CNN's included."""


def mlp(n_inputs: int, n_outputs: int, shape: MLPShape, output_gain: float | None) -> nn.Sequential:
    """With an `output_gain`: orthogonal weights, with gain √2 in the hidden layers, and zero
    biases. With None: torch's own initialisation."""
    sizes = [n_inputs, *shape.hidden_sizes]
    hidden_gain = None if output_gain is None else math.sqrt(2)
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(sizes):
        layers.append(_initialised(nn.Linear(fan_in, fan_out), hidden_gain))
        if shape.layer_norm:
            layers.append(nn.LayerNorm(fan_out))
        layers.append(_ACTIVATIONS[shape.activation]())
    return nn.Sequential(*layers, _initialised(nn.Linear(sizes[-1], n_outputs), output_gain))


def default_network(
    features: ObservationFeatures | None,
    sizes: tuple[int, int],
    shape: MLPShape,
    output_gain: float | None,
) -> nn.Sequential:
    """An MLP, after a CNN for each image among the `features`."""
    if features is None or not features.images:
        return mlp(*sizes, shape, output_gain)
    encoder = ImageEncoder(features, shape.layer_norm)
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            _initialised(layer, None if output_gain is None else math.sqrt(2))
    n_inputs, n_outputs = sizes
    n_encoded = encoder.n_outputs + n_inputs - features.size
    return nn.Sequential(encoder, *mlp(n_encoded, n_outputs, shape, output_gain))


def _initialised(layer: nn.Linear | nn.Conv2d, gain: float | None) -> nn.Module:
    if gain is not None and layer.bias is not None:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def build_network(
    name: str,
    make: Any,
    kwargs: Mapping[str, Any],
    sizes: tuple[int, int],
    output_gain: float | None,
    features: ObservationFeatures | None = None,
    usual: Mapping[str, Any] | None = None,
) -> nn.Module:
    """The network of the settings `<name>_fn` and `<name>_kwargs`, in evaluation mode.

    `sizes` counts its inputs and outputs. The other arguments apply to the default network only,
    which takes from `usual` what `kwargs` leaves out.
    """
    if make is None:
        with under_key(f"{name}_kwargs"):
            given = MLPShape.parse(kwargs).model_dump(exclude_unset=True)
        shape = MLPShape.parse({**(usual or {}), **given})
        return default_network(features, sizes, shape, output_gain).eval()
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


def usable_device(name: str, networks: nn.Module | None = None) -> torch.device:
    """`auto` is a GPU only for `networks` that gain more by it than each step's transfers cost."""
    if name == "auto":
        name = "cuda" if networks and _is_heavy(networks) and torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError):
        problem = f"torch cannot use '{name}' on this machine. Use cpu or auto."
        raise SettingError(("device",), problem) from None


def _is_heavy(networks: nn.Module) -> bool:
    if any(isinstance(layer, nn.Conv2d | nn.Conv3d) for layer in networks.modules()):
        return True
    return sum(weights.numel() for weights in networks.parameters()) >= _WEIGHTS_WORTH_A_GPU
