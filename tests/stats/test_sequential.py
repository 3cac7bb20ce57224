import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse
from rlverdict.stats.permutation import all_splits
from rlverdict.stats.relabellings import Relabellings
from rlverdict.stats.sequential import Decision, decide_sequentially
from tests.stats.frames import frame, noise, quick

pytestmark = pytest.mark.filterwarnings("error")

DESIGN = quick(n_resamples=5000)
RUNS = np.tile([0.0, 1, 2, 3, 4], 5)


def outcomes(state):
    return [(each.verdict, each.look) for each in state.decisions.values()]


def test_one_look_rejects_exactly_12_of_the_252_splits():
    """5% of 252 is 12.6, and splits come in mirrored pairs."""
    values, rejected = noise(0, 10), 0
    for split in all_splits(5, 5):
        paths = Relabellings(quick(looks=1, n_resamples=252))
        paths.add(1, {"a": values[split == 1], "b": values[split == 0]})
        rejected += len(paths.decide(1, [("a", "b")]))
    assert rejected == 12


def test_two_looks_together_spend_no_more_than_alpha():
    """Over all 20² relabellings at α = 0.4, at most 80 stop at look 1 and 160 in all."""
    values, stopped = noise(1, 2, 6), []
    for splits in (np.stack([i, j]) for i in all_splits(3, 3) for j in all_splits(3, 3)):
        paths = Relabellings(quick(alpha=0.4, batch_size=3, looks=2, n_resamples=400))
        for look, (runs, split) in enumerate(zip(values, splits, strict=True), 1):
            paths.add(look, {"a": runs[split == 1], "b": runs[split == 0]})
            if paths.decide(look, [("a", "b")]):
                stopped.append(look)
                break
    assert (stopped.count(1), len(stopped)) == (80, 160)


@pytest.mark.parametrize(
    ("names", "retired"),
    [("ab", [100, 200, 300, 400, 500]), ("abc", [100, 162, 225, 287, 350])],
)
def test_several_open_couples_hold_back_part_of_the_level(names, retired):
    """Of 10,000 paths, 5% in equal steps; with several couples, 1% and then on to 3.5%."""
    paths, couples = (
        Relabellings(quick(batch_size=12, n_resamples=10_000)),
        [*combinations(names, 2)],
    )
    for look, expected in enumerate(retired, 1):
        runs = noise(look, len(names), 12)
        paths.add(look, dict(zip(names, runs - runs.mean(axis=1, keepdims=True), strict=True)))
        assert not paths.decide(look, couples)
        assert (~paths.live).sum() == expected


def test_only_agents_in_open_pairs_get_more_runs():
    scores = frame(a=RUNS, b=RUNS, far=RUNS + 100)
    state = decide_sequentially(scores[scores["run"] < 10], DESIGN)
    assert not state.finished
    assert state.runs_needed["a"] == state.runs_needed["b"] == 15 > state.runs_needed["far"]
    final = decide_sequentially(scores, DESIGN)
    assert final.finished
    assert final.decisions["a", "b", "env"] == Decision("undecided", 5)
    assert final.decisions["a", "far", "env"].verdict == "worse"


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from(["x", "xy"]), st.booleans())
def test_growing_batch_by_batch_equals_a_replay_in_any_order(seed, envs, normalised):
    values = noise(seed, 3, 2, 25) + np.array([0, 0.7, 2])[:, None, None]
    scores = frame(**{a: dict(zip(envs, values[i], strict=False)) for i, a in enumerate("abc")})
    state = decide_sequentially(scores[:0], DESIGN)
    while not state.finished:
        needed = scores["agent"].map(lambda agent, known=state.runs_needed: known.get(agent, 5))
        state = decide_sequentially(scores[scores["run"] < needed], DESIGN, normalised=normalised)
    assert state == decide_sequentially(scores, DESIGN, normalised=normalised)
    backwards = decide_sequentially(scores[::-1], DESIGN, normalised=normalised)
    assert backwards.runs_needed == state.runs_needed
    verdicts = [
        analyse(scores, quick(), normalised=normalised, sequential=each).pairs["verdict"].tolist()
        for each in (state, backwards)
    ]
    assert verdicts[0] == verdicts[1]


def test_a_look_waits_for_its_whole_batch():
    scores = frame(a=RUNS, b=RUNS + 100)
    state = decide_sequentially(scores.drop(index=3), DESIGN)
    assert (state.looks_taken, state.finished, state.runs_needed) == (0, False, {"a": 5, "b": 5})


def test_a_suite_uses_welch_at_a_fifth_of_the_level():
    """On both tasks the gap is 2 and the variance 2.5: T = 2√2 on 16 df, p = 0.012."""
    scores = frame(a={"x": RUNS + 2, "y": RUNS + 2}, b={"x": RUNS, "y": RUNS})
    first = decide_sequentially(scores[scores["run"] < 5], DESIGN, normalised=True)
    p = 2 * stats.t.sf(2 * math.sqrt(2), 16)
    assert first.decisions == {("a", "b", "suite"): Decision(p_adjusted=approx(5 * p))}
    state = decide_sequentially(scores, DESIGN, normalised=True)
    assert (state.method, outcomes(state)) == ("welch", [("better", 2)])


def test_fixed_agents_are_never_asked_for_more():
    scores = frame(ours=RUNS, paper=RUNS[:7], other=RUNS[:6], tiny=RUNS[:3] + 100)
    state = decide_sequentially(scores, DESIGN, fixed=["paper", "other", "tiny"])
    assert state.runs_needed == {"ours": 25, "paper": 7, "other": 6, "tiny": 3}
    assert state.method == "welch"
    assert outcomes(state) == [("undecided", 5)] * 2 + [("undecided", 1)] * 4


def test_a_failure_closes_the_pair_unless_it_is_floored():
    scores = frame(a=[*RUNS[:7], math.nan, *RUNS[8:]], b=RUNS)
    state = decide_sequentially(scores, DESIGN)
    assert state.finished and outcomes(state) == [("withheld", 2)]
    assert outcomes(decide_sequentially(scores, quick(floor=0))) == [("undecided", 5)]


def test_a_later_failure_takes_back_an_earlier_win():
    scores = frame(a=[*RUNS[:22], "crash", 0, 0], b=RUNS, weak=RUNS - 100)
    verdicts = [verdict for verdict, _ in outcomes(decide_sequentially(scores, DESIGN))]
    assert verdicts == ["withheld", "withheld", "better"]


@pytest.mark.parametrize("fixed", [[], ["b"]])
def test_small_batches_name_no_winner_before_five_runs(fixed):
    design = quick(alpha=0.45, batch_size=4, looks=2, lower_is_better=True)
    state = decide_sequentially(frame(a=RUNS, b=RUNS + 100), design, fixed=fixed)
    assert outcomes(state) == [("better", 2)]


def test_one_agent_needs_one_batch():
    state = decide_sequentially(frame(a=RUNS[:5]), DESIGN)
    assert (state.finished, state.runs_needed) == (True, {"a": 5})


def test_the_analysis_takes_its_verdicts_from_the_design():
    """A plain Welch test of the same runs would call this gap."""
    scores = frame(a={"x": RUNS + 0.65, "y": RUNS + 0.65}, b={"x": RUNS, "y": RUNS})
    assert analyse(scores, quick(), normalised=True).pairs["verdict"][0] == "better"
    state = decide_sequentially(scores, DESIGN, normalised=True)
    found = analyse(scores, quick(margin=9), normalised=True, sequential=state)
    assert found.pairs[["verdict", "look", "equivalent"]].iloc[0].tolist() == [
        "undecided",
        5,
        False,
    ]
    assert "descriptive 95% interval" in found.verdicts[0].detail
    assert "batches of 5" in found.methods


def test_runs_beyond_the_design_are_pointed_out():
    scores = frame(a=RUNS[:5], b=RUNS + 100)
    found = analyse(scores, quick(), sequential=decide_sequentially(scores, DESIGN))
    assert found.pairs[["verdict", "look", "n_b"]].values.tolist() == [["worse", 1, 25]]
    assert any("more runs of b than" in note for note in found.notes)


def test_bad_input_names_the_cause():
    scores = frame(ppo=RUNS, b=RUNS)
    with pytest.raises(UserError, match="numbered 0, 1, 2"):
        decide_sequentially(scores.astype({"run": str}), DESIGN)
    with pytest.raises(UserError, match="Did you mean 'ppo'"):
        decide_sequentially(scores, DESIGN, fixed=["pp"])
    with pytest.raises(UserError, match="did not compare 'ppo' with 'c'"):
        analyse(pd.concat([scores, frame(c=RUNS)]), sequential=decide_sequentially(scores, DESIGN))


def test_a_verdict_keeps_the_runs_of_its_look_apart_from_those_of_its_estimate():
    """a and b stay open, and so does c with d, so all get 25 runs; a beats c on the first 5."""
    levels = {"a": 100, "b": 100, "c": 0, "d": 0, "e": -100}
    scores = frame(**{name: dict.fromkeys("xy", RUNS + level) for name, level in levels.items()})
    scores = scores[(scores["agent"] != "e") | (scores["run"] < 5)]
    state = decide_sequentially(scores, quick(), normalised=True)
    found = analyse(scores, quick(), normalised=True, sequential=state)
    words = {(v.agent_a, v.agent_b): v.detail for v in found.verdicts if v.env == "suite"}
    assert (
        "n = 25 on each task). Decided at look 1 of 5, after 5 runs (corrected p" in words["a", "c"]
    )
    assert "overstate" not in words["a", "c"]
    assert "overstate" in words["a", "e"]
    assert "Still undecided after 5 of 5 looks" in words["a", "b"]


def test_a_task_with_a_winner_is_not_called_undecided():
    scores = frame(a={"x": RUNS + 50, "y": RUNS + 50}, b={"x": RUNS, "y": RUNS})
    state = decide_sequentially(scores, DESIGN, normalised=True)
    found = analyse(scores, DESIGN, normalised=True, sequential=state)
    assert set(found.pairs["verdict"]) == {"better"} and "Still undecided" not in str(
        found.verdicts
    )
