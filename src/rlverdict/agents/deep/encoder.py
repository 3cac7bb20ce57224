"""Convolutional networks for the images in an observation."""

import math

import torch
from torch import Tensor, nn

from rlverdict.agents.deep.features import ObservationFeatures, Part

# (channels, kernel, stride, padding) of each layer.
_NATURE = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
_SMALL = [(16, 3, 1, 1), (32, 3, 2, 1)]
_MINATAR = [(16, 3, 1, 0)]
_MINATAR_WIDTH = 128
_SHORTEST_SIDE_FOR_NATURE = 36


class ChannelNorm(nn.LayerNorm):
    """Over the channels of each pixel."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.movedim(1, -1)).movedim(-1, 1)


def cnn(image: Part, n_frames: int, n_outputs: int, layer_norm: bool) -> nn.Sequential:
    """MinAtar's network (Young and Tian 2019) for a grid of bits. Otherwise that of Mnih et al.
    (2015), or two 3×3 layers where an image is too small for it."""
    channels, height, width = image.image_shape
    channels *= n_frames
    plan = _NATURE if min(height, width) >= _SHORTEST_SIDE_FOR_NATURE else _SMALL
    layers: list[nn.Module] = []
    for filters, kernel, stride, padding in _MINATAR if image.is_grid else plan:
        layers.append(nn.Conv2d(channels, filters, kernel, stride, padding))
        layers += [ChannelNorm(filters), nn.ReLU()] if layer_norm else [nn.ReLU()]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = filters
    layers += [nn.Flatten(), nn.Linear(channels * height * width, n_outputs)]
    layers += [nn.LayerNorm(n_outputs), nn.ReLU()] if layer_norm else [nn.ReLU()]
    return nn.Sequential(*layers)


class ImageEncoder(nn.Module):
    """Replaces each image among the features by a CNN's outputs, and passes on the rest, with any
    further inputs that follow the features. Stacked frames are channels."""

    def __init__(self, features: ObservationFeatures, layer_norm: bool = False) -> None:
        super().__init__()
        self.n_features, self.n_frames = features.size, features.frame_stack
        shapes = [image.image_shape for image in features.images]
        self.sizes = [*map(math.prod, shapes), features.n_numbers]
        self.shapes = [(self.n_frames * channels, *sides) for channels, *sides in shapes]
        # Stable-Baselines3's widths, for an image alone and for one among other parts.
        usual = 512 if features.is_one_image else 256
        widths = [_MINATAR_WIDTH if image.is_grid else usual for image in features.images]
        self.cnns = nn.ModuleList(
            cnn(image, self.n_frames, width, layer_norm)
            for image, width in zip(features.images, widths, strict=True)
        )
        self.n_outputs = sum(widths) + self.n_frames * features.n_numbers

    def forward(self, inputs: Tensor) -> Tensor:
        frames = inputs[:, : self.n_features].unflatten(1, (self.n_frames, -1))
        *images, numbers = frames.split(self.sizes, dim=2)
        encoded = [
            network(image.reshape(-1, *shape))
            for network, image, shape in zip(self.cnns, images, self.shapes, strict=True)
        ]
        return torch.cat([*encoded, numbers.flatten(1), inputs[:, self.n_features :]], dim=1)
