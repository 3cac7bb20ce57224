import hashlib
import os
import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlverdict.common.files import is_intact, locked, typed_path, write_whole
from rlverdict.common.names import (
    folder_name,
    from_spreadsheet_text,
    labels,
    slug,
    spreadsheet_text,
)

names = st.text("aAé1 ./\\_-:", min_size=1, max_size=4) | st.text(min_size=1)
ALIKE = {"ppo", "PPO", "p/po", "p_po", "p-po", "p po", "..", ".", "con", "é", "e", slug("PPO")}


@given(st.sets(names, max_size=12))
@example(ALIKE)
def test_two_names_never_share_a_slug_or_a_label(given_names):
    for found in (list(map(slug, given_names)), list(labels(given_names).values())):
        assert len(set(found)) == len(given_names)
        assert all(re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", name) for name in found)


@given(names)
@example("..")
@example("../up")
@example("/etc")
def test_a_folder_name_stays_inside_its_parent(name):
    assert Path("/out", folder_name(name)).resolve().parent == Path("/out")


def test_ordinary_names_stay_recognisable():
    assert folder_name("My study (v1.2)") == "My study (v1.2)"
    assert labels(["ALE/Pong-v5", "é"]) == {"ALE/Pong-v5": "ale_pong_v5", "é": "e"}


@given(st.text("'=+-@a\t", max_size=4))
def test_a_cell_is_never_a_formula_and_comes_back(text):
    cell = spreadsheet_text(text)
    assert not cell.startswith(tuple("=+-@\t"))
    assert from_spreadsheet_text(cell) == text


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path, monkeypatch):
    path = tmp_path / "new" / "file"
    digest = write_whole(path, b"old")
    assert digest == hashlib.sha256(b"old").hexdigest()

    def refuse(self, target):
        raise OSError("full")

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(OSError, match="full"):
        write_whole(path, b"new")
    assert list(path.parent.iterdir()) == [path]
    assert is_intact(path, digest)
    path.write_bytes(b"ol")
    assert not is_intact(path, digest)
    assert not is_intact(tmp_path / "absent", digest)


def test_a_lock_makes_the_second_holder_wait(tmp_path):
    def give_up():
        raise TimeoutError

    with locked(tmp_path / "lock"), pytest.raises(TimeoutError), locked(tmp_path / "lock", give_up):
        pass
    with locked(tmp_path / "lock", give_up):
        assert (tmp_path / "lock").exists()


def test_a_tilde_is_the_home_folder_only_where_it_names_one():
    assert typed_path(" ~/a.yml") == Path.home() / "a.yml"
    assert typed_path("~no_such_user.yml") == Path("~no_such_user.yml")


def test_no_file_is_named_after_a_device_of_windows():
    names = ["aux", "NUL", "con.v2", "com1 .x"]
    for name in (*labels(names).values(), *map(folder_name, names)):
        assert name.partition(".")[0].strip().lower() not in ("aux", "nul", "con", "com1")


def test_a_file_that_windows_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, os.replace

    def held(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr("rlverdict.common.files._PAUSES_BEFORE_RETRIES", (0, 0))
    monkeypatch.setattr(os, "replace", held)
    write_whole(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]
