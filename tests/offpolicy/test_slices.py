import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.datasets.structured_array import StructuredArrayDataset
from rlverdict.offpolicy.slices import SliceFile


def fill(file, numbers, width=3):
    """Arrange a slice for each number, write the missing ones, and return their numbers."""
    keys = np.array(numbers).astype("S16")
    missing = file.arrange(keys, np.dtype([("x", "f8")]), (len(keys), width), lambda array: None)
    for index in missing:
        file.slices("r+")["x"][index] = numbers[index[0]]
        file.records("r+")["key"][index] = keys[index]
    assert np.load(file.path)["x"][:, 0].tolist() == numbers
    return [numbers[index[0]] for index in missing]


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=5), max_size=5), st.randoms())
def test_a_slice_follows_its_key_through_any_change_of_layout(tmp_path_factory, plans, random):
    file, before = SliceFile(tmp_path_factory.mktemp("slices") / "a.npy"), []
    for plan in plans:
        assert fill(file, plan, random.randint(1, 2)) == [n for n in plan if n not in before]
        before += plan
        aside = [int(path.stem) for path in file.path.parent.glob("set_aside/a/*")]
        assert set(aside) == set(before) - set(plan)


@pytest.mark.parametrize("damaged", ["a.npy", "a.done.npy"])
@pytest.mark.parametrize("size", [0, 20, 140])
def test_a_damaged_file_is_made_again(tmp_path, damaged, size):
    file = SliceFile(tmp_path / "a.npy")
    fill(file, [0, 1])
    (tmp_path / damaged).write_bytes((tmp_path / damaged).read_bytes()[:size])
    assert fill(file, [0, 1]) == [0, 1]


@pytest.mark.parametrize("size", [0, 20, 300])
def test_a_damaged_slice_that_was_set_aside_is_made_again(tmp_path, size):
    file, aside = SliceFile(tmp_path / "a.npy"), tmp_path / "set_aside/a/1.npz"
    fill(file, [0, 1])
    fill(file, [2])
    aside.write_bytes(aside.read_bytes()[:size])
    assert file.is_done(np.array([b"0", b"2"])) and not file.is_done(np.array([b"1"]))
    assert fill(file, [0, 1]) == [1]


def test_weights_survive_padding_with_another_axis(tmp_path):
    file, keys, weights = SliceFile(tmp_path / "a.npy"), np.array([b"k"]), [[1, 2, 3], [4, 5, 6]]
    file.arrange(keys, np.dtype([("w", "f8", (3,))]), (1, 2), lambda array: None)
    file.slices("r+")["w"][0], file.records("r+")["key"][0] = weights, b"k"
    assert not file.arrange(keys, np.dtype([("w", "f8", (2, 4))]), (1, 2), lambda array: None)
    assert file.array()["w"][0, :, 0, :3].tolist() == weights
    assert not file.arrange(keys, np.dtype([("w", "f8", (3,))]), (1, 2), lambda array: None)
    assert file.array()["w"][0].tolist() == weights


@pytest.mark.parametrize("renames", range(4))
def test_dying_while_the_layout_changes_loses_nothing(tmp_path, monkeypatch, renames):
    file, replace, left = SliceFile(tmp_path / "a.npy"), Path.replace, iter(range(renames))
    fill(file, [1, 2, 4])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", lambda *paths: (next(left), replace(*paths)))
        fill(file, [3, 2, 1])
    assert fill(file, [3, 2, 1, 4]) == [3]


def test_the_dataset_maps_previews_and_saves(tmp_path):
    dataset = StructuredArrayDataset(str(tmp_path / "a.npy"))
    array = np.zeros(2, [("parameters", [("eta", "f8")]), ("results", "f8", (2, 3))])
    array["parameters"]["eta"] = 0.5, np.nan
    dataset.save(array)
    loaded, inode = dataset.load(), (tmp_path / "a.npy").stat().st_ino
    assert isinstance(loaded, np.memmap) and not loaded.flags.writeable
    assert json.loads(json.dumps(dataset.preview())) == {
        "index": ["(0,)", "(1,)"],
        "columns": ["parameters.eta", "results"],
        "data": [["0.5", "2 × 3 float64"], ["nan", "2 × 3 float64"]],
    }
    dataset.save(loaded)
    assert (tmp_path / "a.npy").stat().st_ino == inode
    dataset.save(loaded[::-1])
    assert dataset.load()["parameters"]["eta"][1] == 0.5
