"""Users' names in places where text is not just text: paths and spreadsheets."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_PLAIN = re.compile(r"[a-z0-9]+(?:[_-][a-z0-9]+)*")
_SAFE_FOLDER = re.compile(r"\w[\w .+()-]{0,59}")
_LOOKS_HASHED = re.compile(r".*-[0-9a-f]{8}")
_RESERVED_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(?:\..*)?")
_LONGEST_SLUG = 40
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def slug(name: str) -> str:
    """A name fit for a folder, a Kedro node or a dataset, and different for different names.

    Plain lower-case names stay as they are. Others gain a hash, which keeps `PPO` and `ppo`
    apart on file systems that ignore case.
    """
    is_plain = _PLAIN.fullmatch(name) and len(name) <= _LONGEST_SLUG
    if is_plain and not _LOOKS_HASHED.fullmatch(name) and not _RESERVED_ON_WINDOWS.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{_readable(name)}-{digest}"


def labels(names: Collection[str]) -> dict[str, str]:
    """Slugs for names that are known together, with a hash only where two would clash."""
    plain = {name: _readable(name) for name in names}
    uses = Counter(plain.values())
    return {
        name: slug(name) if uses[label] > 1 or _RESERVED_ON_WINDOWS.fullmatch(label) else label
        for name, label in plain.items()
    }


def folder_name(name: str) -> str:
    """`name` itself where every file system allows it, so that users find their folder."""
    is_safe = _SAFE_FOLDER.fullmatch(name) and not name.endswith((".", " "))
    is_taken = _LOOKS_HASHED.fullmatch(name) or _RESERVED_ON_WINDOWS.fullmatch(name.lower())
    return name if is_safe and not is_taken else slug(name)


def _readable(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "_".join(re.findall(r"[a-z0-9]+", letters))[:_LONGEST_SLUG].strip("_") or "x"


def spreadsheet_text(text: str) -> str:
    """`text` for a CSV cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
