"""The forward and backward passes of an MLP, callable from Python and from other kernels.

Every array is float32 and C-contiguous, and neither shapes nor indices are checked.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.fast.fused.matrices import add_product, clear, dot, repeat, transpose
from rlverdict.jit.kernel import Floats, kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
# The rational approximation of tanh that Eigen uses, odd over even, and where it reaches 1.
_P13, _P11, _P9 = map(
    np.float32, (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11)
)
_P7, _P5 = map(np.float32, (5.12229709037114e-08, 1.48572235717979e-05))
_P3, _P1 = map(np.float32, (6.37261928875436e-04, 4.89352455891786e-03))
_Q6, _Q4 = map(np.float32, (1.19825839466702e-06, 1.18534705686654e-04))
_Q2, _Q0 = map(np.float32, (2.26843463243900e-03, 4.89352518554385e-03))
_SATURATED = np.float32(7.90531110763549805)


class Mlp(NamedTuple):
    """One network and its working memory. `FlatParameters.mlp` makes it.

    Hidden layers keep their weights as [input, output] and the last as [output, input], so that
    vectors always run along a hidden layer, however few the inputs and outputs are.
    """

    layers: NDArray[np.int64]
    """For each layer: its inputs, its outputs, and where its weights and its biases start."""
    values: Floats
    gradient: Floats
    """Laid out as `values` is. Other networks may own other parts of both."""
    hidden: Floats
    """[hidden layer, rows × width]: the activations of the last forward pass."""
    scratch: Floats
    """[3, any]: two layers' errors, and one transposed matrix."""
    rows: int
    is_relu: bool


@kernel
def forward(net: Mlp, inputs: Floats, outputs: Floats) -> None:
    """Fill the first len(inputs) rows of `outputs`. No row's result depends on the others."""
    values, last = net.values, len(net.layers) - 1
    for first in range(0, len(inputs), net.rows):
        rows = min(net.rows, len(inputs) - first)
        below = inputs.reshape(inputs.size)[first * inputs.shape[1] :]
        for layer in range(last):
            n_in, n_out, weights, biases = _layer(net, layer)
            above = net.hidden[layer][: rows * n_out]
            repeat(values[biases : biases + n_out], above, rows)
            add_product(below, (n_in, np.int64(1)), values[weights:], above, (rows, n_in, n_out))
            activate(above, net.is_relu)
            below = above
        n_in, n_out, weights, biases = _layer(net, last)
        for j in range(n_out):
            unit = values[weights + j * n_in : weights + (j + 1) * n_in]
            for i in range(rows):
                outputs[first + i, j] = dot(unit, below[i * n_in :]) + values[biases + j]


@kernel
def backward(net: Mlp, inputs: Floats, output_gradient: Floats) -> None:
    """Overwrite this network's part of `net.gradient`, given ∂loss/∂outputs as [row, output].

    It must follow `forward` on the same `inputs`, of at most `net.rows` rows.
    """
    rows, last, one = len(inputs), len(net.layers) - 1, np.int64(1)
    errors, gradient = output_gradient.reshape(output_gradient.size), net.gradient
    for layer in range(last, -1, -1):
        n_in, n_out, weights, biases = _layer(net, layer)
        below = net.hidden[layer - 1] if layer else inputs.reshape(inputs.size)
        matrix, spare = net.values[weights:], net.scratch[2]
        clear(gradient[weights : biases + n_out])
        spare[0] = 1  # With steps of 0 this is a row of ones, which sums the errors.
        add_product(spare, (one - 1, one - 1), errors, gradient[biases:], (one, rows, n_out))
        if layer == last:
            add_product(errors, (one, n_out), below, gradient[weights:], (n_out, rows, n_in))
        else:
            add_product(below, (one, n_in), errors, gradient[weights:], (n_in, rows, n_out))
        if layer == 0:
            break
        if layer != last:
            transpose(matrix, spare, n_in, n_out)
            matrix = spare
        earlier = net.scratch[layer % 2][: rows * n_in]
        clear(earlier)
        add_product(errors, (n_out, one), matrix, earlier, (rows, n_out, n_in))
        _through_activation(earlier, below, net.is_relu)
        errors = earlier


@kernel
def activate(values: Floats, is_relu: bool) -> None:
    """In place. tanh is within 5e-7 of the true one, and a NaN stays a NaN."""
    if is_relu:
        for i in range(len(values)):
            values[i] = _ZERO if values[i] < _ZERO else values[i]
        return
    for i in range(len(values)):
        x = values[i]
        x = _SATURATED if x > _SATURATED else x
        x = -_SATURATED if x < -_SATURATED else x
        s = x * x
        odd = (((((_P13 * s + _P11) * s + _P9) * s + _P7) * s + _P5) * s + _P3) * s + _P1
        values[i] = x * odd / (((_Q6 * s + _Q4) * s + _Q2) * s + _Q0)


@kernel
def _through_activation(errors: Floats, activations: Floats, is_relu: bool) -> None:
    if is_relu:
        for i in range(len(errors)):
            errors[i] = _ZERO if activations[i] <= _ZERO else errors[i]
    else:
        for i in range(len(errors)):
            errors[i] *= _ONE - activations[i] * activations[i]


@kernel
def _layer(net: Mlp, layer: int) -> tuple[int, int, int, int]:
    row = net.layers[layer]
    return row[0], row[1], row[2], row[3]
