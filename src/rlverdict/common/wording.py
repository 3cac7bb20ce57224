"""Counts, shares, times and lists as they read in a sentence."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int | None = 8) -> str:
    """`a, b and c`, ending with a count of the rest when there are more than `most`."""
    words = list(items)
    if most is not None and len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """A declared share, such as a confidence level, in full."""
    return f"{100 * share:.6g}%"


def rate(share: float) -> str:
    """An estimated share to two digits, so that a small one never reads as 0%."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    if seconds < 0.01:
        return "under 0.01 s"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"


def clipped(text: str, most: int) -> str:
    """The start and the end of a text that is longer than `most` characters."""
    if len(text) <= most:
        return text
    kept = most // 2 - 30
    return f"{text[:kept]} [{len(text) - 2 * kept:,} characters left out] {text[-kept:]}"
