"""A chart as plain data, from which both the static and the interactive version are drawn.

All text here is plain text. Each renderer escapes it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Numbers = Sequence[float] | NDArray[np.floating]
Dash = Literal["solid", "dash", "dot", "dashdot"]
Marker = Literal["circle", "square", "diamond", "triangle-up", "triangle-down", "x", "star"]
Section = Literal[
    "aggregates",
    "scores",
    "curves",
    "profiles",
    "pairs",
    "metrics",
    "policies",
    "tuning",
    "sweeps",
    "diagnostics",
]


@dataclass(frozen=True)
class Style:
    label: str
    colour: str
    dash: Dash = "solid"
    marker: Marker = "circle"
    hollow: bool = False


@dataclass(frozen=True)
class Line:
    """A curve, with a band from `low` to `high` wherever they are not NaN."""

    style: Style
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    stepped: bool = False
    clock: Sequence[tuple[float, float]] = ()
    """Values of `x` with the seconds of training that they take, for the page's other axis."""


@dataclass(frozen=True)
class ReferenceLine:
    """A reference line across the panel, where `axis` has the value `at`."""

    style: Style
    axis: Literal["x", "y"]
    at: float


@dataclass(frozen=True)
class Points:
    style: Style
    x: Numbers
    y: Numbers
    hover: Sequence[str]
    faint: bool = False


@dataclass(frozen=True)
class PlottedEstimate:
    """A value on `axis` with its interval, placed `at` a position on the other axis."""

    style: Style
    axis: Literal["x", "y"]
    at: float
    value: float
    low: float
    high: float
    hover: str


@dataclass(frozen=True)
class Bars:
    """One horizontal bar for each category of the y axis."""

    style: Style
    lengths: Numbers


@dataclass(frozen=True)
class Cells:
    """A grid of squares, indexed [row][column] from the top left; NaN is left blank."""

    values: NDArray[np.floating]
    scale: "ColourScale"
    texts: Sequence[Sequence[str]] = ()
    hover: Sequence[Sequence[str]] = ()
    text_size: float = 7
    """In points, on paper."""

    def written(self) -> Iterator[tuple[int, int, str, str]]:
        """The row, column, text and ink of every square that has text."""
        for row, texts in enumerate(self.texts):
            for column, text in enumerate(texts):
                if text:
                    yield row, column, text, self.scale.ink(self.values[row, column])


@dataclass(frozen=True)
class RowNote:
    """A few words to the right of a category of the y axis."""

    row: int
    text: str
    colour: str


Mark = Line | ReferenceLine | Points | PlottedEstimate | Bars | Cells | RowNote


@dataclass(frozen=True)
class ColourScale:
    colours: Sequence[str]
    """Evenly spaced from `low` to `high`."""
    low: float
    high: float
    label: str = ""

    def ink(self, value: float) -> str:
        """Black or white, whichever can be read on the colour of `value`."""
        channels = np.array([list(bytes.fromhex(colour[1:])) for colour in self.colours])
        stops = np.linspace(self.low, self.high, len(channels))
        brightness = np.interp(value, stops, channels @ [0.299, 0.587, 0.114])
        return "#ffffff" if brightness < 130 else "#000000"


@dataclass(frozen=True)
class Axis:
    label: str = ""
    categories: Sequence[str] = ()
    """Names for the positions 0, 1, …, which run downwards on a y axis."""
    limits: tuple[float, float] | None = None
    whole_numbers: bool = False
    hidden: bool = False


@dataclass(frozen=True)
class Panel:
    marks: Sequence[Mark]
    x: Axis = Axis()
    y: Axis = Axis()
    title: str = ""

    @property
    def cells(self) -> Cells | None:
        return next((mark for mark in self.marks if isinstance(mark, Cells)), None)


@dataclass(frozen=True)
class Key:
    """An entry of a legend."""

    style: Style
    shape: Literal["line", "rule", "point", "patch"]


@dataclass(frozen=True)
class Chart:
    key: str
    """A safe file stem."""
    section: Section
    title: str
    caption: str
    panels: Sequence[Panel]
    legend: Sequence[Key] = ()
    legend_title: str = ""
    """What the bands or bars are, so that a figure explains itself without its caption."""
    colour_bar: ColourScale | None = None
