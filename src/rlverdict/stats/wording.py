"""Numbers and lists as they read in a sentence."""

from collections.abc import Sequence

_MOST_LISTED = 6


def number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    if 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int | None = _MOST_LISTED) -> str:
    """`a, b and c`, cut short after `most` items."""
    if most is not None and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
