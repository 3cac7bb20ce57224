"""Pictures of environments, as [row, column, RGB] arrays of bytes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

Picture = NDArray[np.uint8]
Field = Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[Any]]
"""A function of x and y, taken over arrays."""

FLOOR = (247, 247, 244)
WALL = (62, 66, 74)
LINE = (208, 208, 204)
GAIN = (0, 158, 115)
LOSS = (213, 94, 0)
AGENT = (0, 90, 181)

_SIDE = 384


def reward_colours(rewards: NDArray[np.float64], scale: float) -> Picture:
    """Green for gains and orange for losses. The root keeps small rewards visible."""
    strength = np.sqrt(np.abs(rewards) / (scale or 1.0)).clip(0, 1)[..., None]
    full = np.where(rewards[..., None] > 0, GAIN, LOSS)
    return (strength * full + (1 - strength) * FLOOR).round().astype(np.uint8)


def draw_cells(
    states: NDArray[np.int64], rewards: NDArray[np.float64], terminal: NDArray[np.bool_], state: int
) -> Picture:
    """A grid of `states` (-1 for a wall), with a frame in terminal cells and a disc at `state`."""
    size = 2 * int(np.clip(_SIDE // max(states.shape), 3, 24))  # Video codecs want even sides.
    colours = reward_colours(rewards, np.abs(rewards).max())[states]
    colours[states < 0] = WALL
    pixels = colours.repeat(size, axis=0).repeat(size, axis=1)
    pixels[::size] = pixels[:, ::size] = pixels[-1] = pixels[:, -1] = LINE
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)

    def box(cell: NDArray[np.int64], margin: int) -> list[int]:
        top, left = (size * cell).tolist()
        return [left + margin, top + margin, left + size - margin, top + size - margin]

    for cell in np.argwhere(terminal[states] & (states >= 0)):
        pen.rectangle(box(cell, size // 8), outline=WALL, width=max(1, size // 16))
    pen.ellipse(box(np.argwhere(states == state)[0], size // 4), fill=AGENT)
    return np.array(image)


def draw_plane(
    low: Sequence[float],
    high: Sequence[float],
    colours_at: Field,
    agent: ArrayLike,
) -> Picture:
    """A rectangle of the plane, y upwards. `colours_at` adds an axis of RGB."""
    extent = np.subtract(high, low)
    width, height = 2 * round(_SIDE * extent[0] / extent[1] / 2), _SIDE
    x = low[0] + (np.arange(width) + 0.5) / width * extent[0]
    y = high[1] - (np.arange(height) + 0.5) / height * extent[1]
    image = Image.fromarray(colours_at(*np.meshgrid(x, y)).astype(np.uint8))
    across, up = (np.asarray(agent) - low) / extent
    column, row, radius = across * width, (1 - up) * height, _SIDE / 48
    disc = [column - radius, row - radius, column + radius, row + radius]
    ImageDraw.Draw(image).ellipse(disc, fill=AGENT, outline=FLOOR)
    return np.array(image)


def draw_rewards(
    low: Sequence[float], high: Sequence[float], reward: Field, is_wall: Field, agent: ArrayLike
) -> Picture:
    def colours_at(x: NDArray[np.float64], y: NDArray[np.float64]) -> Picture:
        return np.where(is_wall(x, y)[..., None], WALL, reward_colours(reward(x, y), 1.0))

    return draw_plane(low, high, colours_at, agent)
