import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from rlverdict.importers import files
from tests.importers.reading import notes, outcomes, read, refusal, write

TABLE = "agent,task,score\nDQN,Pong,1\nDQN+PER,Pong,2\nPPO,Pong,3\nPPO,Alien,4\n"


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "paper.csv", TABLE)


def test_columns_can_be_mapped(tmp_path):
    path = write(tmp_path / "a.csv", "Titel\nWer,Wert,score\nA,1,9\n")
    assert outcomes(path, columns={"agent": "wer", "score": "Wert"}, env=7) == {("A", "7"): [1]}
    assert "Did you mean 'Wert'" in refusal(path, columns={"score": "Werte"})


@pytest.mark.parametrize(
    ("agents", "kept"),
    [("PPO+DQN", ["PPO", "DQN"]), ("DQN+PER", ["DQN+PER"]), (["PPO", "DQN"], ["PPO", "DQN"])],
)
def test_agents_are_kept_in_the_order_given(path, agents, kept):
    assert [agent for agent, _ in outcomes(path, agents=agents, envs="Pong")] == kept


def test_renamed_agents_are_selected_by_either_name(path):
    for name in ("DQN", "theirs"):
        found = outcomes(path, rename={"DQN": "theirs", "Pong": "pong"}, agents=[name])
        assert found == {("theirs", "pong"): [1]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agents": ["PP0"]}, "Did you mean 'PPO'"),
        ({"rename": {"Pang": "x"}}, "Did you mean 'Pong'"),
        ({"columns": {"agnet": "x"}}, "Did you mean 'agent'"),
        ({"normalized": True, "references": "r.csv"}, "give one of the two"),
        ({"references": "nowhere.csv"}, "references: there is no file"),
        ({"encoding": "klingon"}, "not a text encoding"),
        ({"layout": "agent/agent"}, "once at most"),
    ],
)
def test_bad_settings(path, settings, message):
    assert message in refusal(path, **settings)


def test_a_name_that_was_not_needed_is_told(path):
    assert "agent=X was not used" in notes(path, agent="X")


def test_other_encodings(tmp_path):
    path = write(tmp_path / "x.csv", "agent,score\nАгент,1\n".encode("cp1251"))
    assert "Windows-1252" in notes(path)
    assert outcomes(path, encoding="cp1251") == {("Агент", "x"): [1]}


def test_references(tmp_path, path):
    references = write(tmp_path / "r.csv", "game,random,human\natari_pong,-20,15\n")
    assert "no row for 'Alien'" in refusal(path, references=references)
    found = read(path, references=references, envs=["Pong"])
    assert (found.references, found.normalised) == ({"Pong": (-20, 15)}, False)
    write(references, "task,low,high\nPong,3,3\n")
    assert "low below a finite high" in refusal(path, references=references, envs=["Pong"])


def test_a_normalised_column_is_preferred_unless_there_are_references(tmp_path):
    path = write(tmp_path / "a.csv", "agent,task,score,normalized_score\nA,x,5,0.5\n")
    references = write(tmp_path / "r.csv", "task,low,high\nx,0,10\n")
    assert read(path).normalised
    assert outcomes(path) == {("A", "x"): [0.5]}
    assert outcomes(path, references=references) == {("A", "x"): [5]}


def test_size_limits_hold_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 20_000)
    monkeypatch.setattr(files, "MOST_POINTS", 1_000)
    zeros = pd.DataFrame({"score": np.zeros(3_000)})
    write(tmp_path / "a.csv.gz", gzip.compress(b"score\n" + b"0\n" * 20_000))
    np.savez_compressed(tmp_path / "evaluations.npz", timesteps=[1], results=np.zeros((1, 9_000)))
    zeros.to_parquet(tmp_path / "a.parquet")
    zeros[:20].assign(name=[f"{k}" * 2_000 for k in range(20)]).to_excel(tmp_path / "a.xlsx")
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 20_000
        assert "which is the limit" in refusal(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "evaluations.npz", "a.csv.gz"])
def test_damaged_binary_files(tmp_path, name):
    assert "is not a whole" in refusal(write(tmp_path / name, gzip.compress(b"x" * 99)[:-9]))


def test_the_settings_can_be_checked_without_pandas():
    code = "import sys, rlverdict.config.source; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
