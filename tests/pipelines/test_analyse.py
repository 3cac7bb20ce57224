"""`analyse` and `check` on results made elsewhere, from end to end."""

import json

import pytest

from rlverdict.project.request import is_foreign, read_request
from tests.importers.reading import write
from tests.pipelines.studies import write_study

TABLE = "algo,task,seed,final_return\nA,maze,0,1.5\nA,maze,1,\nA,maze,2,4\nB,maze,0,7\nB,maze,1,9\n"


def rows(printed):
    return [line.split() for line in printed.splitlines()]


@pytest.mark.slow
def test_what_was_understood_comes_first_and_check_shows_only_that(project, tmp_path):
    source = write(tmp_path / "theirs.csv", TABLE)
    checked = project.run("check", source=source)
    assert not project.output_dir.exists()
    assert "Final score" not in checked
    before_verdict, _ = project.run("analyse", source=source).split("Final score")
    for printed in (checked, before_verdict):
        assert "Read 5 runs of 2 agents on 1 environment" in printed
        assert "The score is from final_return." in printed
        assert ["A", "maze", "3", "1", "1.5", "4"] in rows(printed)


@pytest.mark.slow
def test_our_own_output_is_analysed_beside_its_result(project):
    write_study(project, {"a": {"gain": 1}, "b": {"level": 5}})
    project.run("compare")
    (own,) = project.output_dir.glob("08_reporting/*/scores.csv")
    result = own.with_name("result.json").read_bytes()
    for source, name in [(own.parent, f"{own.parent.name}_analysed"), (project.output_dir, "data")]:
        project.run("analyse", source=source, **({"name": name} if name == "data" else {}))
        assert (own.parents[1] / name / "scores.csv").read_text() == own.read_text()
    assert own.with_name("result.json").read_bytes() == result


def test_a_users_own_frame_skip_is_ours_only_beside_a_source():
    assert is_foreign("frame_skip", has_source=False)
    assert not is_foreign("frame_skip", has_source=True)


def test_our_own_result_is_judged_as_it_was_unless_told_otherwise(tmp_path):
    stated = {"lower_is_better": True, "alpha": 0.01, "baseline": "B", "score": "curve_average"}
    write(tmp_path / "costs/scores.csv", TABLE)
    write(tmp_path / "costs/result.json", json.dumps({"experiment": {"statistics": stated}}))

    def settings(**given):
        found = read_request({"source": tmp_path / "costs", **given}, [], tmp_path).subject
        return [getattr(found.statistics, key) for key in stated]

    assert settings() == [True, 0.01, "B", "final"]
    assert settings(statistics={"alpha": 0.1}) == [True, 0.1, "B", "final"]
    assert settings(agents="A") == [True, 0.05, None, "final"]
    study = {"statistics": stated, "offpolicy": {"objectives": ["episodic"]}}
    write(tmp_path / "costs/result.json", json.dumps({"experiment": study}))
    assert settings() == [True, 0.05, None, "final"]
    assert read_request({"source": tmp_path / "costs"}, [], tmp_path).subject.statistics.paired
    write(tmp_path / "costs/result.json", "[]")
    assert settings() == [False, 0.05, None, "final"]
