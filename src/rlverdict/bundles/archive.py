"""The zip file, and the record in it that says what the rest is."""

import stat
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from rlverdict.common.errors import UserError
from rlverdict.common.files import writing_whole
from rlverdict.results.metadata import FORMAT_VERSION, Record

BUNDLE, EXPERIMENT, RESULT_FOLDER = "bundle.json", "experiment.json", "result"
_MOST_MEMBERS = 200_000


class Bundle(Record):
    format_version: int = FORMAT_VERSION
    n_fit: dict[str, int] = {}
    """Empty for the analysis of results made elsewhere, which has no runs to train."""
    tuning: list[dict[str, Any]] = []
    """What each search chose."""
    working_folder: str = "."
    import_path: list[str] = []
    versions: dict[str, list[str]] = {}
    hardware: dict[str, list[str]] = {}
    """Both list every value that some run had."""
    variables: list[str] = []
    """The names of the environment variables that runs found set."""
    left_out: list[str] = []
    """The names of files that runs read from places which a bundle cannot stand in for."""
    earlier_results: list[dict[str, Any]] = []
    """Enough of them to count the looks at the data."""


class Member(NamedTuple):
    """A name that ends with `/` is a folder."""

    data: bytes = b""
    is_executable: bool = False


def write_archive(path: Path, members: Mapping[str, Member]) -> None:
    """Without owners or times."""
    with writing_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, member in sorted(members.items()):
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o755 if member.is_executable or info.is_dir() else 0o644) << 16
            archive.writestr(info, member.data, zipfile.ZIP_DEFLATED)


def unpack(path: Path, folder: Path, most_megabytes: int) -> None:
    """Everything is checked first. `zipfile` reads no more of a member than its stated size."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _refuse_unsafe(path, members, most_megabytes)
            for member in members:
                written = Path(archive.extract(member, folder))
                if member.external_attr >> 16 & stat.S_IXUSR:
                    written.chmod(0o755)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from None


def _refuse_unsafe(path: Path, members: list[zipfile.ZipInfo], most_megabytes: int) -> None:
    for member in members:
        name = PureWindowsPath(member.filename)  # which knows both kinds of slash, and drives
        if name.anchor or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise UserError(f"{path} is refused: {member.filename!r} leads out of its folder.")
    if len(members) > _MOST_MEMBERS:
        raise UserError(f"{path} is refused: it has more than {_MOST_MEMBERS:,} files.")
    if (megabytes := sum(member.file_size for member in members) / 1e6) > most_megabytes:
        raise UserError(
            f"{path} is refused: it unpacks to {megabytes:,.0f} MB, and the limit is "
            f"{most_megabytes:,} MB. If you trust it, raise --max-size."
        )
    if BUNDLE not in (member.filename for member in members):
        raise UserError(f"{path} has no {BUNDLE}, so `rlverdict export` did not write it.")
