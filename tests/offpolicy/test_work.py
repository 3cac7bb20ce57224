from types import SimpleNamespace

from rlverdict.offpolicy.slices import SliceFile
from rlverdict.offpolicy.work import Work
from rlverdict.store.identity import Identity


def test_a_file_that_cannot_be_opened_is_the_works_failure(tmp_path):
    cell, channel = SimpleNamespace(folders=()), SimpleNamespace(send=lambda message: None)
    work = Work(SliceFile(tmp_path / "gone.npy"), (0,), 0, cell, Identity.of())
    assert work(channel).failure.message.startswith("FileNotFoundError")
