"""Convolutional networks for the images in an observation."""

import math

import torch
from torch import Tensor, nn

from rlverdict.agents.deep.features import ObservationFeatures

# (channels, kernel, stride, padding) of each layer.
_NATURE = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
_SMALL = [(16, 3, 1, 1), (32, 3, 2, 1)]
_SHORTEST_SIDE_FOR_NATURE = 36


def cnn(channels: int, height: int, width: int, n_outputs: int) -> nn.Sequential:
    """The network of Mnih et al. (2015), or two 3×3 layers where an image is too small for it."""
    plan = _NATURE if min(height, width) >= _SHORTEST_SIDE_FOR_NATURE else _SMALL
    layers: list[nn.Module] = []
    for filters, kernel, stride, padding in plan:
        layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU()]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = filters
    last = nn.Linear(channels * height * width, n_outputs)
    return nn.Sequential(*layers, nn.Flatten(), last, nn.ReLU())


class ImageEncoder(nn.Module):
    """Replaces each image among the features by a CNN's outputs, and passes on the rest, with any
    further inputs that follow the features. Stacked frames are channels."""

    def __init__(self, features: ObservationFeatures) -> None:
        super().__init__()
        self.n_features, self.n_frames = features.size, features.frame_stack
        shapes = [image.image_shape for image in features.images]
        self.sizes = [*map(math.prod, shapes), features.n_numbers]
        self.shapes = [(self.n_frames * channels, *sides) for channels, *sides in shapes]
        # Stable-Baselines3's widths, for an image alone and for one among other parts.
        width = 512 if len(shapes) + len(features.others) == 1 else 256
        self.cnns = nn.ModuleList(cnn(c, h, w, width) for c, h, w in self.shapes)
        self.n_outputs = width * len(shapes) + self.n_frames * features.n_numbers

    def forward(self, inputs: Tensor) -> Tensor:
        frames = inputs[:, : self.n_features].unflatten(1, (self.n_frames, -1))
        *images, numbers = frames.split(self.sizes, dim=2)
        encoded = [
            network(image.reshape(-1, *shape))
            for network, image, shape in zip(self.cnns, images, self.shapes, strict=True)
        ]
        return torch.cat([*encoded, numbers.flatten(1), inputs[:, self.n_features :]], dim=1)
