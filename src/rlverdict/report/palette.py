"""Colours that people with any common colour blindness can tell apart."""

from rlverdict.report.charts import Dash, Marker, Style
from rlverdict.report.words import LONGEST_LABEL, choice, labels, shorten
from rlverdict.results.tables import Result

# Okabe and Ito's palette, without its yellow, which is too pale for a line on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_DASHES: tuple[Dash, ...] = ("solid", "dash", "dot", "dashdot")
_MARKERS: tuple[Marker, ...] = ("circle", "square", "diamond", "triangle-up", "triangle-down")

GREY = "#666666"
ALARM = "#b3261e"
BLANK = "#e3e3e3"
GUIDE = Style("", "#999999", "dot")
ON_DARK = {
    **dict.fromkeys(("#000000", "#222222", "#444444"), "#e6e8eb"),
    **dict.fromkeys((GREY, "#555555"), "#a9b0b8"),
    _COLOURS[0]: "#3d9be0",
    ALARM: "#ff8a80",
    "#e8e8e8": "#33383f",
    BLANK: "#4a4f56",
}
"""What takes a colour's place on a dark page."""
VIRIDIS = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")


def agent_styles(result: Result) -> dict[str, Style]:
    """Each agent's look, fixed by its position. Dashes and markers change when colours repeat."""
    styles = {}
    for position, (name, label) in enumerate(_labels(result).items()):
        lap, colour = divmod(position, len(_COLOURS))
        styles[name] = Style(
            label, _COLOURS[colour], _DASHES[lap % len(_DASHES)], _MARKERS[lap % len(_MARKERS)]
        )
    return styles


def _labels(result: Result) -> dict[str, str]:
    """Cutting the long name of a sweep's combination would lose its values, so they stand alone."""
    agents, wordings = result.metadata.agents, {}
    too_long = {agent.sweep for agent in agents if len(agent.name) > LONGEST_LABEL}
    for agent in agents:
        wordings[agent.name] = agent.name
        if agent.sweep and agent.sweep in too_long:
            values = ", ".join(map(choice, agent.sweep_values.values()))
            wordings[agent.name] = f"{shorten(agent.sweep, 12)} ({values})"
    return labels([*wordings, *result.tables.scores["agent"].unique()], wordings=wordings)
