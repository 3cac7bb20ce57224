"""Verdicts that are withheld for a reason that the scores do not show."""

from rlverdict.stats import analyse
from rlverdict.stats.sequential import decide_sequentially
from tests.stats.frames import frame, noise, quick

WHY = "They were scored on different tasks."


def verdicts(analysis):
    return {(v.agent_a + v.agent_b, v.env): v.verdict for v in analysis.verdicts}


def test_a_pair_is_withheld_on_its_task_and_on_the_suite():
    levels = {"a": 20, "b": 10, "c": 0}
    scores = frame(
        **{name: {"x": up + noise(0, 6), "y": up + noise(1, 6)} for name, up in levels.items()}
    )
    found = analyse(scores, quick(), normalised=True, withheld=[("x", ["b", "a"], WHY)])
    others = {key: verdict for key, verdict in verdicts(found).items() if verdict != "better"}
    assert others == {("ab", "suite"): "withheld", ("ab", "x"): "withheld"}
    assert found.verdicts[0].detail == WHY
    assert found.pairs["p"].isna().sum() == 2


def test_one_agent_is_withheld_against_all_and_gets_no_more_runs():
    scores = frame(a=noise(0, 5), b=noise(1, 5), c=noise(2, 5))
    withheld = [("env", ["a"], WHY)]
    state = decide_sequentially(scores, quick(), withheld=withheld)
    assert state.runs_needed == {"a": 5, "b": 10, "c": 10}
    found = analyse(scores, quick(), sequential=state, withheld=withheld)
    assert list(verdicts(found).values()) == ["withheld", "withheld", "undecided"]
