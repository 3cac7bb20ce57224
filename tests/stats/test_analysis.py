import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pytest import approx

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse, runs_needed
from rlverdict.stats.power import detectable_gap
from tests.stats.frames import frame, noise, quick, row

pytestmark = pytest.mark.filterwarnings("error")

TEN = np.arange(10.0)
REFERENCES = {"x": (0, 10), "y": (100, 300)}


def suite(**changes):
    agents = {"a": {"x": TEN + 4, "y": 200 + 10 * TEN}, "b": {"x": TEN, "y": 100 + 10 * TEN}}
    return frame(**agents | changes)


def test_a_verdict_names_the_winner_with_gap_interval_n_and_p():
    """Both have variance 55/6, so the gap of 5 has error 1.354 and t = 3.69 on 18 df."""
    [verdict] = analyse(frame(a2c=TEN, ppo=TEN + 5), quick()).verdicts
    assert (verdict.agent_a, verdict.verdict) == ("a2c", "worse")
    assert verdict.headline == "ppo is better than a2c"
    assert verdict.detail == (
        "The mean score of ppo is 5.00 above that of a2c (unadjusted 95% interval of the gap 2.16 "
        "to 7.84; n = 10 each; corrected p = 0.0017). This is assuming these runs show how often "
        "each agent fails: a failure that none of 10 runs showed could still affect 26% of runs."
    )


def test_an_undecided_verdict_says_what_could_have_been_found():
    found = analyse(frame(a=TEN, b=TEN + 1, c=TEN + 0.5), quick(min_gap=2))
    pair, sd = found.pairs.iloc[0], TEN.std(ddof=1)
    assert pair["detectable_gap"] == approx(detectable_gap(10, 3) * sd)
    assert pair["runs_needed"] == runs_needed(2, sd, 3) < pair["runs_needed_cautious"]
    assert f"A gap of 2 needs about {runs_needed(2, sd, 3)} seeds" in found.verdicts[0].detail
    assert found.verdicts[0].headline == "a against b is undecided"


def test_power_ignores_the_observed_gap():
    columns = ["detectable_gap", "stated_gap", "runs_needed"]
    near, far = (analyse(frame(a=TEN, b=TEN + gap), quick()).pairs[columns] for gap in (0.25, 2))
    assert_frame_equal(near, far)


@pytest.mark.parametrize(
    ("n", "verdict", "provisional"),
    [(1, "undecided", False), (4, "undecided", False), (5, "better", True), (10, "better", False)],
)
def test_few_runs_name_no_winner_however_large_the_gap(n, verdict, provisional):
    found = analyse(frame(a=TEN[:n] + 1000, b=TEN), quick())
    assert found.pairs[["verdict", "provisional"]].values.tolist() == [[verdict, provisional]]
    assert found.summary["unreliable"][0] == (n < 5)
    assert math.isnan(found.summary["mean_low"][0]) == (n == 1)


def test_equivalence_needs_the_90_percent_interval_inside_the_margin():
    """The gap is 0, and its 90% interval ±1.734 × 1.354 = ±2.348."""
    inside, outside = (analyse(frame(a=TEN, b=TEN), quick(margin=m)) for m in (2.36, 2.34))
    assert inside.pairs[["verdict", "equivalent"]].values.tolist() == [["undecided", True]]
    assert "equivalent within ±2.36" in inside.verdicts[0].headline
    assert not outside.pairs["equivalent"][0]


def test_a_baseline_shrinks_the_family():
    pairs = analyse(frame(a=TEN, base=TEN + 4, c=TEN + 4), quick(baseline="base")).pairs
    assert pairs[["agent_a", "agent_b"]].values.tolist() == [["a", "base"], ["c", "base"]]
    assert pairs["p_adjusted"][0] == approx(2 * pairs["p"][0])


def test_mann_whitney_follows_the_ranks_and_not_the_mean():
    scores = frame(a=[*TEN[:9] + 20, -9999], b=TEN)
    found = analyse(scores, quick(test="mann_whitney", n_resamples=2000))
    assert found.pairs["difference"][0] < 0
    assert found.verdicts[0].headline == "a is better than b"
    assert found.verdicts[0].detail.startswith("Runs of a beat runs of b 90% of the time")


def test_a_design_that_cannot_reject_says_so():
    """The smallest p from five runs each is 2/252, and ten pairs need 0.005."""
    scores = frame(**{f"agent{i}": TEN[:5] + 100 * i for i in range(5)})
    found = analyse(scores, quick(test="permutation"))
    assert found.pairs["cannot_reject"].all()
    assert any("cannot reject in 10 comparisons" in note for note in found.notes)


def test_lower_is_better_turns_the_verdict_and_keeps_the_units():
    found = analyse(suite(), quick(lower_is_better=True), references=REFERENCES)
    assert set(found.pairs["verdict"]) == {"worse"}
    assert (found.pairs["prob_improvement"] < 0.5).all()
    assert row(found.summary, agent="a", env="x").mean == 8.5
    assert row(found.summary, agent="a", env="suite").mean == approx((0.15 + 0.275) / 2)


def test_constant_scores_have_a_bound_and_no_interval():
    found = analyse(frame(a=[500] * 5, b=[20] * 5), quick())
    assert found.summary["constant"].all()
    assert found.summary[["mean_low", "iqm_high"]].isna().all(axis=None)
    assert found.pairs[["verdict", "p"]].values.tolist() == [["better", approx(2 / 252)]]
    assert any("all 5 runs scored 500" in note and "45%" in note for note in found.notes)


def test_an_interval_that_ties_collapse_is_flagged():
    found = analyse(frame(a=[0, *[500] * 29]), quick())
    assert found.summary["collapsed"][0]
    assert any("collapse" in note for note in found.notes)


def test_intervals_are_clipped_only_to_declared_bounds():
    scores = frame(a=[500, 500, 500, 500, 100])
    assert analyse(scores, quick()).summary["mean_high"][0] == approx(420 + 2.776445 * 80)
    assert analyse(scores, quick(bounds=[None, 500])).summary["mean_high"][0] == 500


@pytest.mark.parametrize("bad", [math.nan, math.inf, -1e300])
def test_a_diverged_run_withholds_the_verdict_unless_it_has_a_floor(bad):
    scores = frame(a=[*TEN[:9] + 100, bad], b=TEN, c=TEN + 5)
    bare, floored = analyse(scores, quick()), analyse(scores, quick(floor=64))
    assert bare.pairs["verdict"].tolist() == ["withheld", "withheld", "worse"]
    assert bare.pairs["p_adjusted"][2] == approx(3 * bare.pairs["p"][2])
    assert "statistics.floor" in bare.verdicts[0].detail
    columns = ["n", "failed", "mean", "survivors_only"]
    assert bare.summary[columns].iloc[0].tolist() == [9, 1, 104, True]
    assert floored.summary[columns].iloc[0].tolist() == [10, 1, 100, False]
    assert floored.pairs["verdict"][0] == "better"
    assert floored.scores[["status", "score"]].iloc[9].tolist() == ["diverged", 64]


def test_a_crash_is_never_floored():
    found = analyse(frame(a=[*TEN + 100, "crash"], b=TEN), quick(floor=0))
    assert found.verdicts[0].verdict == "withheld"
    assert "1 of 11 runs of a crashed" in found.verdicts[0].detail


def test_an_agent_that_fails_a_whole_task_does_not_remove_it_from_the_suite():
    found = analyse(suite(c={"x": TEN, "y": ["crash"] * 3}), quick(), references=REFERENCES)
    assert found.suite_envs == ["x", "y"]
    assert found.pairs["verdict"][:3].tolist() == ["better", "withheld", "withheld"]
    assert math.isnan(row(found.summary, agent="c", env="suite").mean)


def test_the_suite_comes_first_and_is_a_family_of_its_own():
    found = analyse(suite(), quick(), references=REFERENCES)
    assert [verdict.env for verdict in found.verdicts] == ["suite", "x", "y"]
    assert found.pairs["comparisons"].tolist() == [1, 2, 2]
    assert found.pairs["difference"].tolist() == approx([(0.4 + 0.5) / 2, 4, 100])
    assert row(found.scores, agent="a", env="y", run=0).normalised == 0.5


def test_without_references_tasks_stay_apart():
    found = analyse(suite(), quick())
    assert found.summary["env"].unique().tolist() == ["x", "y"]
    assert found.profiles.empty
    assert any("one by one" in note for note in found.notes)


def test_tasks_that_are_missing_or_unscaled_are_left_out_and_listed():
    tasks = {"x": TEN, "y": TEN, "bare": TEN}
    scores = frame(a=tasks | {"z": TEN + 1000}, b=tasks)
    found = analyse(scores, quick(), references=dict.fromkeys("xyz", (0, 9)))
    assert row(found.summary, agent="a", env="suite").mean == approx(0.5)
    assert any(note.endswith("references: bare.") for note in found.notes)
    assert any("runs of b: z." in note for note in found.notes)


def test_a_single_run_on_one_task_leaves_the_suite_without_an_interval():
    found = analyse(suite(a={"x": TEN, "y": [200]}), quick(), references=REFERENCES)
    ours = row(found.summary, agent="a", env="suite")
    assert (ours.n, ours.mean) == (1, approx(0.475))
    assert math.isnan(ours.iqm_low) and math.isnan(found.pairs["p"][0])


def test_amounts_are_normalised_in_a_suite_unless_given_by_environment():
    scores = suite(a={"x": [*TEN, math.nan], "y": [*TEN, math.nan], "bare": [*TEN, math.nan]})

    def floors(floor):
        found = analyse(scores, quick(floor=floor), references=REFERENCES).scores
        return found["score"][found["status"] == "diverged"].tolist()

    assert floors(-0.5) == approx([-5, 0, math.nan], nan_ok=True)
    assert floors({"y": 7, "bare": 1}) == approx([math.nan, 7, 1], nan_ok=True)
    pairs = analyse(suite(), quick(margin=0.1, min_gap=0.2), references=REFERENCES).pairs
    assert pairs[["margin", "stated_gap"]].values.tolist() == [[0.1, 0.2], [1, 2], [20, 40]]


def test_shared_runs_must_be_the_same_on_every_task():
    scores = suite(a={"x": TEN, "y": TEN[:8]})
    with pytest.raises(UserError, match="'a' differ between 'x' and 'y'"):
        analyse(scores, quick(shared_runs=True), references=REFERENCES)


@pytest.mark.parametrize(
    "options", [{}, {"test": "permutation"}, {"test": "mann_whitney", "shared_runs": True}]
)
def test_no_number_depends_on_the_order_of_the_rows(options):
    values = noise(0, 3, 3, 9)
    scores = frame(**{a: dict(zip("xyz", values[i], strict=True)) for i, a in enumerate("abc")})
    first = analyse(scores, quick(**options), normalised=True)
    second = analyse(scores[::-1], quick(**options), normalised=True)
    assert second.summary["agent"][:3].tolist() == ["c", "b", "a"]

    def ordered(table, *keys):
        return table.sort_values(list(keys), ignore_index=True)

    for name, key in (("summary", "env"), ("profiles", "threshold")):
        tables = [ordered(getattr(each, name), "agent", key) for each in (first, second)]
        assert_frame_equal(*tables, check_exact=True)
    ours = ordered(first.pairs, "agent_a", "agent_b", "env")
    turned = ordered(second.pairs, "agent_b", "agent_a", "env")
    assert ours["p_adjusted"].tolist() == approx(turned["p_adjusted"].tolist())
    assert ours["prob_improvement_low"].tolist() == approx(1 - turned["prob_improvement_high"])


def test_another_agent_changes_no_interval_but_another_seed_does():
    def summary_of_a(scores, seed):
        summary = analyse(scores, quick(seed=seed), references=REFERENCES).summary
        return summary[summary["agent"] == "a"].reset_index(drop=True)

    more = pd.concat([frame(first={"y": TEN, "x": TEN}), suite()]).sort_values("env", kind="stable")
    assert_frame_equal(summary_of_a(suite(), 0), summary_of_a(more, 0), check_exact=True)
    assert not summary_of_a(suite(), 0).equals(summary_of_a(suite(), 1))


def test_only_agent_and_score_are_required():
    found = analyse(pd.DataFrame({"agent": [7, 7, 7], "score": ["1", "2", "6"]}))
    assert found.summary[["agent", "n", "mean"]].values.tolist() == [["7", 3, 3]]
    assert found.pairs.empty and "verdict" in found.pairs


def test_the_methods_tell_what_was_done():
    options = quick(test="permutation", baseline="b", seed=7, alpha=0.01, interval="percentile")
    text = analyse(suite(), options, references=REFERENCES, extended=True).methods
    for fact in ("10 runs", "2 tasks", "99% percentile", "200 resamples with seed 7", "against b"):
        assert fact in text
    assert "studentised permutation" in text and "second look" in text
    assert "Yuen" not in text


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (frame(), {}, "is empty"),
        (frame(a=TEN).rename(columns={"score": "scores"}), {}, "Did you mean 'scores'"),
        (pd.concat([frame(a=TEN), frame(a=[1])]), {}, "run 0 of 'a' on 'env' appears twice"),
        (frame(a=TEN).assign(score="high"), {}, "should hold numbers, but found 'high'"),
        (frame(a=TEN).assign(status="faild"), {}, "Did you mean 'failed'"),
        (frame(a=TEN).assign(agent=None), {}, "row 1 has no agent"),
        (frame(ppo=TEN), {"settings": quick(baseline="pp")}, "statistics.baseline: .*'ppo'"),
        (frame(a=TEN), {"settings": quick(floor={"enf": 0})}, "statistics.floor.enf: .*'env'"),
        (frame(a=TEN), {"settings": quick(bounds=[0, 8])}, "statistics.bounds: .* score of 9"),
        (suite(), {"references": {"x": (1, 1)}}, "'x' .* high above low"),
        (suite(), {"references": REFERENCES, "normalised": True}, "Keep one"),
        (frame(a={"suite": TEN, "x": TEN}), {"normalised": True}, "is named 'suite'"),
    ],
)
def test_bad_input_names_the_cause(scores, options, message):
    with pytest.raises(UserError, match=message):
        analyse(scores, **options)


@pytest.mark.parametrize(
    "values", [{"bounds": [1, 0]}, {"batch_size": 2, "looks": 2}, {"margin": 0}]
)
def test_settings_that_cannot_work_are_refused(values):
    with pytest.raises(UserError, match=list(values)[-1]):
        quick(**values)


awkward = st.sampled_from([0, 0, 1, 1, 0.1, -3e9, 1e-170, 1e99, math.nan, "crash"])
cells = st.one_of(
    st.lists(awkward, min_size=1, max_size=6),
    st.lists(st.sampled_from([0, 1, 1e99]), min_size=5, max_size=7),
)
agents = st.dictionaries(st.sampled_from("xyz"), cells, min_size=1)


@settings(max_examples=60)
@given(
    st.dictionaries(st.sampled_from("abc"), agents, min_size=1),
    st.sampled_from(["welch", "permutation", "mann_whitney"]),
    st.sampled_from([None, 0]),
    st.booleans(),
)
def test_any_table_gives_a_coherent_analysis(scores, test, floor, normalised):
    found = analyse(frame(**scores), quick(test=test, floor=floor, margin=1), normalised=normalised)
    pairs = found.pairs
    won = pairs[pairs["verdict"].isin(["better", "worse"])]
    assert (won["p_adjusted"] <= 0.05).all() and (won[["n_a", "n_b"]] >= 5).all(axis=None)
    assert ((pairs["verdict"] == "withheld") == pairs["survivors_only"]).all()
    assert not (found.summary["mean_low"] > found.summary["mean_high"]).any()
    words = " ".join([*(each.detail for each in found.verdicts), *found.notes, found.methods])
    assert not {"nan", "inf"} & set(words.replace(".", " ").replace(";", " ").split())


def test_the_settings_import_without_pandas_or_scipy():
    code = "import sys, rlverdict.stats.settings; print({'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_bounds_of_a_score_do_not_clip_the_optimality_gap():
    """Scores near -2 are within the bounds, and fall short of 1 by about 3."""
    scores = frame(a={"x": TEN / 10 - 2.45, "y": TEN / 10 - 2.45})
    suite = row(analyse(scores, quick(bounds=[None, 1]), normalised=True).summary, env="suite")
    assert suite.optimality_gap_low < suite.optimality_gap == approx(3)
    assert suite.optimality_gap_high > 3


def test_a_task_that_reverses_the_suites_verdict_is_named():
    scores = frame(a={"x": TEN + 100, "y": TEN}, b={"x": TEN, "y": TEN + 20})
    found = analyse(scores, quick(), normalised=True)
    assert found.verdicts[0].headline == "a is better than b on these tasks"
    assert "Single tasks reverse the suite's verdict: b is better than a on y." in found.notes
    assert not any("reverse" in note for note in analyse(scores, quick()).notes)


def test_a_note_about_every_task_of_an_agent_names_it_once():
    scores = frame(a={"x": TEN[:5], "y": TEN[:5]}, b={"x": TEN, "y": TEN[:6]})
    assert "provisional (a and b on y)." in " ".join(analyse(scores, quick()).notes)
