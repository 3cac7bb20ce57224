"""Text files as editors and spreadsheets save them."""

import math

from charset_normalizer import from_bytes

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `UnicodeDecodeError` for anything else."""
    # The library ranks by likeness to prose, so it takes a short table in one of these encodings
    # for another. We ask it only which of them fit, and prefer UTF-8.
    is_wide = b"\0" in data[:2] or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    for encodings in [_WIDE] if is_wide else [["utf_8"], ["cp1252"]]:
        if match := from_bytes(data, cp_isolation=encodings, threshold=math.inf).best():
            return match.encoding
    raise UnicodeDecodeError("utf-8", data, 0, 1, "not text in a usual encoding")


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """The text without a byte-order mark, and with `\\n` for line ends."""
    text = data.decode(encoding or encoding_of(data)).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")
