"""Numbers as people type them."""

import re
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d{1,3})?)\s?(?P<suffix>[kKM]?)"
)
_MULTIPLIER = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_LONGEST = 400  # Python refuses to read far longer integers


def parse_number(text: str) -> int | float | None:
    """Read `3e-4`, `1e5`, `100_000`, `100k` or `1.5M`; None for anything else.

    A whole number is an int, so that `1e5` can count steps, unless it is written like `2.0`.
    """
    match = _NUMBER.fullmatch(text.strip().replace("−", "-"))
    if match is None or len(text) > _LONGEST:
        return None
    digits, suffix = match["digits"].replace("_", ""), match["suffix"]
    value = Decimal(digits) * _MULTIPLIER[suffix]
    written_as_float = "." in digits and "e" not in digits.lower() and not suffix
    if value == value.to_integral_value() and abs(value) < 2**63 and not written_as_float:
        return int(value)
    return int(digits) if digits.lstrip("+-").isdigit() and not suffix else float(value)


def unquote_numbers(value: Any) -> Any:
    """`value` with every string that spells a number replaced by that number, at any depth."""
    if isinstance(value, str):
        number = parse_number(value)
        return value if number is None else number
    if isinstance(value, list):
        return [unquote_numbers(item) for item in value]
    if isinstance(value, dict):
        return {key: unquote_numbers(item) for key, item in value.items()}
    return value
