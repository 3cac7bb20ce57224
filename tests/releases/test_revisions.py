"""A built-in's revision is raised when its results change, and only then."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.store import revisions
from rlverdict.store.code_digest import source_digest
from tests.releases import revisions as reference

CURE = "Run: python -m tests.releases.revisions"


def test_the_table_lists_every_file_and_built_in_as_it_is():
    assert revisions.table()["files"] == reference.released_files(), CURE
    assert list(revisions.table()["built_ins"]) == reference.built_ins(), CURE


@pytest.mark.parametrize("module", reference.built_ins())
def test_a_built_in_still_gives_its_reference_run(module):
    recorded = revisions.table()["built_ins"][module]["trajectory"]
    assert any(recorded)
    assert not reference.has_moved(recorded, reference.trajectory(module)), CURE


def test_the_table_takes_a_new_result_only_with_a_new_revision():
    known = {"agents.ppo": {"revision": 1, "trajectory": [1.0]}}
    assert reference.updated(known, {"agents.ppo": [1.000001]}, []) == known
    with pytest.raises(SystemExit, match="add: ppo"):
        reference.updated(known, {"agents.ppo": [1.1]}, [])
    raised = reference.updated(known, {"agents.ppo": [1.1]}, ["ppo"])
    assert raised == {"agents.ppo": {"revision": 2, "trajectory": [1.1]}}


_LINES = ["x = 0", "x = 0.0", "x = None", "x = ''", "x = False", "x = []", "x = ()", "y = 0"]
_LINES += ["f(a=1)", "f(1)", "f(**a)", "x = {**a}", "x = f'{a}'", "x = f'{a!r}'", "x = a[:0]"]
_programs = st.lists(st.sampled_from(_LINES), max_size=2).map("\n".join)


@given(_programs, _programs)
def test_sources_share_a_digest_exactly_when_python_reads_them_alike(first, second):
    commented = f'"""About it."""\n# more\n\n{second}  # and more\n'
    is_alike = ast.dump(ast.parse(first)) == ast.dump(ast.parse(second))
    assert (source_digest(first.encode()) == source_digest(commented.encode())) == is_alike
