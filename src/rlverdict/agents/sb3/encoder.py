"""MinAtar's network, as a features extractor."""

from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from rlverdict.common.errors import SettingError


class MinAtarEncoder(BaseFeaturesExtractor):
    """Sixteen unpadded 3×3 filters and then 128 units, each with ReLU (Young and Tian 2019)."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, features_dim=128)
        shape = observation_space.shape or ()
        if len(shape) != 3 or min(shape[:2]) < 3:
            problem = f"minatar needs [height, width, channel], not {observation_space}."
            raise SettingError(("encoder",), f"{problem} Set it to auto.")
        height, width, channels = shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, kernel_size=3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), self.features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))
