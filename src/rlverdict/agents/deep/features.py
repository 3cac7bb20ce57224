"""Observations as rows of numbers, and running normalisation as Stable-Baselines3 does it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlverdict.common.errors import SettingError

if TYPE_CHECKING:
    import torch

CLIP = 10.0
EPSILON = 1e-8


class RunningMoments:
    """The mean and variance of all rows so far, merged batch by batch (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)
        self.count = 1e-4  # A faint prior, so that one row does not give a variance of 0.

    def update(self, rows: NDArray[Any]) -> None:
        if len(rows) == 1:  # as at every step with one copy of the environment
            self.merge(1, rows[0], 0.0)
            return
        batch_mean = rows.sum(axis=0, dtype=np.float64) / len(rows)
        self.merge(len(rows), batch_mean, np.square(rows - batch_mean).sum(axis=0) / len(rows))

    def merge(self, count: int, batch_mean: Any, batch_variance: Any) -> None:
        self.count += count
        share = count / self.count
        shift = batch_mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * batch_variance

    @property
    def deviation(self) -> NDArray[np.float64]:
        return np.sqrt(self.variance + EPSILON)

    def scaled(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.minimum(np.maximum(values / self.deviation, -CLIP), CLIP)


class Part(NamedTuple):
    """A space that is neither a Dict nor a Tuple, and the keys that lead to it."""

    path: tuple[str | int, ...]
    space: Any
    is_grid: bool = False
    """Whether it is an image of bits, as [row, column, channel]."""

    def of(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    @property
    def is_image(self) -> bool:
        """A grid, or bytes from 0 to 255 along two or three axes."""
        space = self.space
        if self.is_grid:
            return True
        if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
            return False
        return len(space.shape) in (2, 3) and (space.low == 0).all() and (space.high == 255).all()

    @property
    def is_stack_of_images(self) -> bool:
        return self.space.dtype == np.uint8 and len(self.space.shape) == 4

    @property
    def has_channels_last(self) -> bool:
        """Of an image of bytes, the channels are on the shorter of the first and last axes."""
        shape = self.space.shape
        return self.is_grid or (len(shape) == 3 and shape[2] < shape[0])

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        first, second, third = (1, *self.space.shape)[-3:]
        return (third, first, second) if self.has_channels_last else (first, second, third)


class ObservationFeatures:
    """Observations as *rows*, which buffers keep, and rows as the tensors that networks take.

    A frame's features are its images' pixels, channels first and divided by 255, then its other
    numbers. Discrete parts become one-hot, and only numbers from a Box are normalised. With
    `frame_stack` above 1, an observation is that many frames, oldest first, and so is its row.

    With `has_grids`, bits along three axes count as an image, in which a set bit is a full pixel.
    Without images a row is its features. With them it is bytes, so that a pixel takes only one.
    """

    def __init__(
        self, space: spaces.Space, normalize: bool, frame_stack: int = 1, has_grids: bool = False
    ) -> None:
        self.space, self.frame_stack = space, frame_stack
        parts = [Part(path, own, has_grids and _is_grid(own)) for path, own in _parts(space, ())]
        if has_grids and not any(part.is_grid for part in parts):
            raise SettingError(
                ("encoder",),
                f"minatar needs observations of bits, as [row, column, channel] and at least 3×3, "
                f"but this environment's are {space}. Use auto.",
            )
        self.images = [part for part in parts if part.is_image]
        self.others = [part for part in parts if not part.is_image]
        self.n_pixels = sum(spaces.flatdim(part.space) for part in self.images)
        self.n_numbers = spaces.flatdim(space) - self.n_pixels
        self.size = frame_stack * (self.n_pixels + self.n_numbers)
        self.from_box = np.repeat(
            [isinstance(part.space, spaces.Box) for part in self.others],
            [spaces.flatdim(part.space) for part in self.others],
        ).astype(bool)
        is_normalised = normalize and self.from_box.any()
        self.moments = RunningMoments((self.n_numbers,)) if is_normalised else None

    @property
    def is_one_image(self) -> bool:
        return len(self.images) == 1 and not self.others

    @property
    def is_vector(self) -> bool:
        """Whether an observation, as it comes, has the shape of a row."""
        return isinstance(self.space, spaces.Box) and self.space.shape == (self.size,)

    def __call__(self, observations: Sequence[Any], learn: bool = False) -> NDArray[Any]:
        """One row for each observation. The statistics move only with `learn`."""
        if self.frame_stack == 1:
            return self.normalised(self.packed(observations), learn)
        frames = self.packed([frame for stack in observations for frame in stack])
        width = self.frame_stack * frames.shape[1]
        return self.normalised(frames.reshape(len(observations), width), learn)

    def packed(self, frames: Sequence[Any]) -> NDArray[Any]:
        """One row for each single frame, not yet normalised."""
        if not self.images and isinstance(self.space, spaces.Box):
            try:
                return np.array(frames, np.float32).reshape(len(frames), self.n_numbers)
            except ValueError:  # Some environments give a plain number now, and an array then.
                flat = [np.ravel(frame) for frame in frames]
                return np.array(flat, np.float32).reshape(len(frames), self.n_numbers)
        columns: list[NDArray[Any]] = [_pixels(part, frames) for part in self.images]
        for part in self.others:
            numbers = [spaces.flatten(part.space, part.of(frame)) for frame in frames]
            column = np.array(numbers, np.float32).reshape(len(frames), spaces.flatdim(part.space))
            columns.append(column.view(np.uint8) if self.images else column)
        return np.concatenate(columns, axis=1)

    def normalised(self, rows: NDArray[Any], learn: bool = False) -> NDArray[Any]:
        """With `learn`, the statistics first take in the newest frame of each row."""
        if self.moments is None:
            return rows
        rows = rows.copy()
        numbers = self._numbers(rows)
        if learn:
            self.moments.update(numbers[:, -1])
        np.copyto(numbers, self.moments.scaled(numbers - self.moments.mean), where=self.from_box)
        return rows

    def scaling(self) -> NDArray[np.float64]:
        """`normalised` as [mean, deviation or limit; a frame's feature], for code outside NumPy."""
        scaling = np.repeat([[0.0], [1.0], [np.inf]], self.size // self.frame_stack, axis=1)
        if (moments := self.moments) is not None:
            moving = [moments.mean, moments.deviation, np.full(self.n_numbers, CLIP)]
            np.copyto(scaling[:, self.n_pixels :], moving, where=self.from_box)
        return scaling

    def tensor(self, rows: NDArray[Any], device: "torch.device") -> "torch.Tensor":
        """[row, feature] in float32."""
        import torch  # only here, since an actor needs rows but not the seconds that this takes

        # Always a copy: torch aligns its own memory, and rounding in BLAS can depend on alignment.
        if not self.images:
            return torch.from_numpy(rows).to(device, torch.float32, copy=True)
        features = torch.from_numpy(self._frames(rows)[..., : self.n_pixels]).to(device) / 255
        if self.n_numbers:
            numbers = torch.from_numpy(self._numbers(rows).copy()).to(device)
            features = torch.cat([features, numbers], dim=2)
        return features.flatten(1)

    def _frames(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows.reshape(len(rows), self.frame_stack, rows.shape[1] // self.frame_stack)

    def _numbers(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """A view, as [row, frame, number]."""
        return self._frames(rows)[..., self.n_pixels :].view(np.float32)


def _parts(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, member in members:
            yield from _parts(member, (*path, key))
    else:
        yield path, space


def _is_grid(space: Any) -> bool:
    is_bits = isinstance(space, spaces.MultiBinary) or (
        isinstance(space, spaces.Box)
        and space.low.dtype.kind in "biu"
        and (space.low == 0).all()
        and (space.high == 1).all()
    )
    return bool(is_bits and len(space.shape) == 3 and min(space.shape[:2]) >= 3)


def _pixels(image: Part, frames: Sequence[Any]) -> NDArray[np.uint8]:
    pixels = np.array([image.of(frame) for frame in frames], np.uint8)
    if image.is_grid:
        pixels *= 255
    if image.has_channels_last:
        pixels = pixels.reshape(len(frames), *image.space.shape).transpose(0, 3, 1, 2)
    return pixels.reshape(len(frames), spaces.flatdim(image.space))


class RewardScaler:
    """Divides rewards by the running deviation of each environment's discounted sum of them."""

    def __init__(self, n_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.sums = np.zeros(n_envs)
        self.moments = RunningMoments(())

    def __call__(self, rewards: NDArray[Any], continued: NDArray[np.bool_]) -> NDArray[Any]:
        """Both are [step, environment]; `continued` is False on an episode's first step."""
        sums, n_envs = np.empty(rewards.shape), len(self.sums)
        for copy, total in enumerate(self.sums.tolist()):
            steps = zip(rewards[:, copy].tolist(), continued[:, copy].tolist(), strict=True)
            sums[:, copy] = [total := self.gamma * total * goes_on + r for r, goes_on in steps]
        self.sums = sums[-1].copy()
        means = sums.sum(axis=1) / n_envs
        spreads = np.square(sums - means[:, None]).sum(axis=1) / n_envs
        variances = np.empty((len(sums), 1))
        for t, (mean, spread) in enumerate(zip(means.tolist(), spreads.tolist(), strict=True)):
            self.moments.merge(n_envs, mean, spread)
            variances[t] = self.moments.variance
        return (rewards / np.sqrt(variances + EPSILON)).clip(-CLIP, CLIP)
