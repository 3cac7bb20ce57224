"""Advice that depends on how the package was installed, and bytecode."""

import json
import os
import shlex
import sys
from importlib import metadata

import pytest

from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import missing_extra
from rlverdict.common.installation import own_command

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}
REQUIREMENTS = ["stable-baselines3>=2.9", "sb3-contrib>=2.9"]


@pytest.mark.parametrize(
    ("url", "details", "arguments"),
    [
        ("{uri}/a%20b", {"dir_info": {"editable": True}}, ["-e", "{path}/a b[sb3]"]),
        ("{uri}/a%20b", {"dir_info": {}}, ["{path}/a b[sb3]"]),
        ("{uri}/a%20b", GIT, ["rlverdict[sb3] @ git+file://localhost{path}/a%20b@abc"]),
        ("https://example.org/r", GIT, ["rlverdict[sb3] @ git+https://example.org/r@abc"]),
        ("https://example.org/r.whl", {}, ["rlverdict[sb3] @ https://example.org/r.whl"]),
        ("{uri}/r.whl", {"archive_info": {}}, ["{path}/r.whl[sb3]"]),
        ("{uri}/deleted.whl", {"archive_info": {}}, REQUIREMENTS),
        (None, {}, REQUIREMENTS),
    ],
)
def test_a_missing_extra_comes_from_where_the_package_did(
    tmp_path, monkeypatch, url, details, arguments
):
    def filled(text):
        return text.format(uri=tmp_path.as_uri(), path=tmp_path)

    (tmp_path / "a b").mkdir()
    (tmp_path / "r.whl").touch()
    (tmp_path / "INSTALLER").write_text("pip\n")
    lines = [f"Requires-Dist: {name}; extra == 'sb3'" for name in REQUIREMENTS]
    others = ["Requires-Dist: numpy", "Requires-Dist: rlverdict[sb3]; extra == 'dev'"]
    (tmp_path / "METADATA").write_text("\n".join(["Name: rlverdict", *lines, *others]))
    if url:
        (tmp_path / "direct_url.json").write_text(json.dumps({"url": filled(url), **details}))
    monkeypatch.setattr(
        metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)]
    )
    _, *words = shlex.split(str(missing_extra("PPO", "sb3")).partition("Run: ")[2])
    assert words == ["-m", "pip", "install", *map(filled, arguments)]


def test_our_command_is_spelt_for_the_users_shell(tmp_path, monkeypatch):
    scripts = tmp_path / ".venv" / "bin"
    scripts.mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(scripts))
    monkeypatch.setattr(sys, "executable", str(scripts / "python"))
    assert own_command("runs") == ".venv/bin/python -m rlverdict runs"
    (scripts / "rlverdict").touch(0o755)
    assert own_command("runs", "a b") == ".venv/bin/rlverdict runs 'a b'"
    assert own_command("run", folder=tmp_path / "new") == f"{scripts}/rlverdict run"
    monkeypatch.setenv("PATH", str(scripts))
    assert own_command("runs") == "rlverdict runs"


def test_libraries_get_bytecode_and_the_users_code_never_runs_from_it(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "a_library.py").touch()
    (packages / "a_library-1.0.dist-info").mkdir()
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for folder in (tmp_path, packages):
        monkeypatch.syspath_prepend(folder)

    def edit(value):
        """With the same size and time, which is all that Python's cache looks at."""
        (tmp_path / "edited.py").write_text(f"import a_library\nVALUE = {value}")
        os.utime(tmp_path / "edited.py", (0, 0))
        sys.modules.pop("edited", None)

    edit(1)
    assert import_dotted("edited.VALUE") == 1
    assert list(tmp_path.rglob("__pycache__")) == [packages / "__pycache__"]
    edit(2)
    assert __import__("edited").VALUE == 2  # as a script would, which leaves bytecode
    edit(3)
    assert import_dotted("edited.VALUE") == 3
    del sys.modules["edited"], sys.modules["a_library"]
