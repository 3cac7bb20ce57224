"""How this copy of the package was installed, and so which commands fit it."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

_PACKAGE = Path(__file__).parents[1]


def shipped_conf() -> Path:
    """The repository's `conf/`, which a wheel carries inside the package."""
    packaged = _PACKAGE / "conf"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / "conf"


def shipped_baselines() -> Path:
    """The experiments that reproduce published results, each beside the scores that it gave."""
    return shipped_conf() / "base" / "experiments" / "published"


def shipped_schema() -> Path:
    """The experiment file's JSON Schema, which a wheel also carries."""
    return shipped_conf().parent / "docs" / "experiment.schema.json"


def own_command(*arguments: str, folder: Path | None = None) -> str:
    """`rlverdict ARGUMENTS`, spelt to work in the user's shell, here or in `folder`."""
    folder = folder or Path.cwd()
    script = shutil.which("rlverdict", path=sysconfig.get_path("scripts"))
    if script is None:
        return _typed(_shortest(sys.executable, "python", folder), "-m", "rlverdict", *arguments)
    return _typed(_shortest(script, "rlverdict", folder), *arguments)


def install_command(extra: str) -> str:
    """The command that adds `extra`. It never gives our bare name to pip, which would look for
    it on PyPI, where it is not ours."""
    # A checkout's `src` may hold build leftovers, which look like a second installation.
    found = list(metadata.distributions(name="rlverdict"))
    installed = next((each for each in found if each.read_text("INSTALLER")), None)
    record = installed and installed.read_text("direct_url.json")
    wanted = _from_origin(json.loads(record), extra) if record else []
    pip = [_shortest(sys.executable, "python", Path.cwd()), "-m", "pip", "install"]
    if installed and (installed.read_text("INSTALLER") or "").strip() == "uv":
        pip = ["uv", "pip", "install", "--python", sys.executable]
    return _typed(*pip, *(wanted or _requirements(found, extra) or ["-e", f".[{extra}]"]))


def _from_origin(origin: dict, extra: str) -> list[str]:
    """Empty if the place that it was installed from has gone."""
    from urllib.request import url2pathname

    address = urlsplit(origin["url"])
    path = Path(url2pathname(address.path)) if address.scheme == "file" else None
    if path and not path.exists():
        return []
    if vcs := origin.get("vcs_info"):
        # The pip that comes with Python 3.11 refuses a URL without a host here.
        url = origin["url"].replace("file:///", "file://localhost/")
        return [f"rlverdict[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    if path is None:
        return [f"rlverdict[{extra}] @ {origin['url']}"]
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{'.' if path == Path.cwd() else path}[{extra}]"]


def _requirements(found: list[metadata.Distribution], extra: str) -> list[str]:
    lines = (line.partition(";") for each in found[:1] for line in each.requires or ())
    return [name.strip() for name, _, marker in lines if re.search(f"['\"]{extra}['\"]", marker)]


def _shortest(program: str, name: str, folder: Path) -> str:
    """Folders are compared, since every environment's python links to the same file."""
    path, on_path = Path(program), shutil.which(name)
    if on_path and Path(on_path).parent == path.parent:
        return name
    return str(path.relative_to(folder) if folder in path.parent.parents else path)


def _typed(*words: str) -> str:
    if os.name != "nt":
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:\\/-]+", word) else f'"{word}"' for word in words)
