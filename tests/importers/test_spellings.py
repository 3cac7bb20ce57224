"""Ordinary files that a general-purpose guess at the encoding, separator or numbers misreads."""

import json

import pytest

from tests.importers.reading import notes, outcomes, refusal, write

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = [("€5", "Müller"), ("×2", "€5"), ("½", "ÀÉÎ"), ("“x”", "Größe"), ("PPO", "DQN")]


def scores(tmp_path, content, name="x.csv", **settings):
    found = outcomes(write(tmp_path / name, content), env="x", **settings)
    return {agent: runs for (agent, _), runs in found.items()}


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize(("first", "second"), WESTERN)
def test_a_short_file_keeps_its_names(tmp_path, encoding, first, second):
    content = f"agent,score\n{first},1\n{second},2\n".encode(encoding)
    assert scores(tmp_path, content) == {first: [1], second: [2]}
    is_guess = encoding == "cp1252" and not content.isascii()
    assert ("Windows-1252" in notes(tmp_path / "x.csv")) == is_guess


@pytest.mark.parametrize("encoding", UNICODE)
def test_other_scripts_and_typeset_numbers(tmp_path, encoding):
    content = "agent\tscore\n策略\t−1\u202f234,5\nε-greedy\t2\n".encode(encoding)
    assert scores(tmp_path, content) == {"策略": [-1234.5], "ε-greedy": [2]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_deep_in_a_file_decides_its_encoding(tmp_path, encoding):
    content = "agent,score\n" + "A,1\n" * 700 + "Zoë,2\n" + "A,1\n" * 300
    assert scores(tmp_path, content.encode(encoding))["Zoë"] == [2]


def test_a_named_encoding_is_obeyed_and_a_declared_one_is_only_a_comment(tmp_path):
    text = "agent,score\n策略,1\n"
    assert scores(tmp_path, text.encode("gbk"), encoding="gbk") == {"策略": [1]}
    assert scores(tmp_path, text.encode("utf-8-sig"), encoding="utf-8") == {"策略": [1]}
    assert scores(tmp_path, "# coding: cp1252\nagent,score\nZoë,1\n") == {"Zoë": [1]}
    assert "name its encoding" in refusal(write(tmp_path / "x.csv", b"agent,score\n\x81,1\n"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Results, May\nagent;score\nA;1,5\n", {"A": [1.5]}),
        ("Title\n\nagent,score\nA,1\nB,2\n", {"A": [1], "B": [2]}),
        ("agent\tReturn (mean, last)\nA\t1,5\nB\t2,5\n", {"A": [1.5], "B": [2.5]}),
        ("agent;note;score\nA;a, 'b', c;1\n", {"A": [1]}),
        ("agent,tags;more,score\nA,a;b,1\n", {"A": [1]}),
        ("A,B\n1,4\n2\n3\n", {"A": [1, 2, 3], "B": [4]}),
        ("score\n1.5\n2.5\n", {"x": [1.5, 2.5]}),
        ("score\n" + "1,5\n" * 30, {"x": [1.5] * 30}),
    ],
    ids=range(8),
)
def test_the_separator_is_the_one_that_explains_the_header(tmp_path, content, expected):
    assert scores(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1,5", 1.5),
        ("0,125", 0.125),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1 234,5", 1234.5),
        ("1\u00a0234.5", 1234.5),
        ("1’234.5", 1234.5),
        ("1_234", 1234),
        ("1.234.567", 1234567),
        ("1,5E+03", 1500),
        ("+.5", 0.5),
        ("5.", 5),
        ("'12", 12),
        ("１２", 12),
        ("0.30000000000000004", 0.1 + 0.2),
        ("-Infinity", "diverged"),
        ("-nan", "diverged"),
        ("∞", "diverged"),
        ("#N/A", "failed"),
        ("—", "failed"),
    ],
)
def test_spellings_of_a_score(tmp_path, cell, number):
    assert scores(tmp_path, f"agent\tscore\nNA\t{cell}\n") == {"NA": [number]}


@pytest.mark.parametrize("cell", ["1,23,4", "1.2.3", "12 34", "50%", "0x10", "TRUE"])
def test_what_is_no_number_is_not_made_one(tmp_path, cell):
    assert "is not a number" in refusal(write(tmp_path / "x.csv", f"agent\tscore\nA\t{cell}\n"))


def test_a_declared_decimal_mark_does_not_turn_the_other_into_a_thousands_mark(tmp_path):
    path = write(tmp_path / "x.csv", "agent;score\nA;0.25\n")
    assert "does not fit decimal=comma" in refusal(path, decimal="comma")


def test_nested_records_keep_null_apart_from_nan_and_long_seeds_whole(tmp_path):
    records = [
        {"config": {"agent": "A", "seed": 2**60 + i}, "final": {"score": score}}
        for i, score in enumerate([1.5, None, float("nan")])
    ]
    columns = {"agent": "config.agent", "run": "config.seed", "score": "final.score"}
    found = scores(tmp_path, json.dumps(records), "x.json", columns=columns)
    assert found == {"A": [1.5, "failed", "diverged"]}
