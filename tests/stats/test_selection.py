import numpy as np
import pytest
from pytest import approx

from rlverdict.common.errors import UserError
from rlverdict.stats.selection import held_out_best
from tests.stats.frames import frame, noise, quick


def test_the_choice_and_the_report_use_different_runs():
    scores = frame(lucky=[9, 1, 9, 3], steady=[6, 6, 6, 6], outsider=[99] * 4)
    [found] = held_out_best(scores, ["lucky", "steady"], quick()).itertuples()
    assert (found.best, found.n, found.mean) == ("lucky", 2, 2)
    assert (found.mean_low, found.mean_high) == approx((2 - 12.706205, 2 + 12.706205))
    assert (found.naive_best, found.naive_mean) == ("steady", 6)


def test_the_best_of_identical_agents_is_not_flattered():
    """The best of 20 means of four runs is 1.867/√4 too high; 40 tasks average the noise."""
    values = noise(0, 20, 40, 4)
    agents = {
        f"a{i}": {f"e{j}": runs for j, runs in enumerate(each)} for i, each in enumerate(values)
    }
    found = held_out_best(frame(**agents), list(agents), quick())
    assert found["naive_mean"].mean() == approx(1.867 / 2, abs=0.15)
    assert found["mean"].mean() == approx(0, abs=3 / np.sqrt(2 * 40))


def test_a_suite_has_one_choice_and_costs_choose_the_lowest():
    scores = frame(a={"x": [0, 0], "y": [0.5, 0.5]}, b={"x": [0.9, 0.9], "y": [0.4, 0.4]})
    found = held_out_best(scores, ["a", "b"], quick(lower_is_better=True), normalised=True)
    assert found[["env", "best"]].values.tolist() == [["suite", "a"], ["x", "a"], ["y", "b"]]


def test_a_candidate_does_not_win_by_losing_runs():
    scores = frame(fragile=[9, 9, "crash", 9], sound=[1, 1, 1, 1])
    assert held_out_best(scores, ["fragile", "sound"], quick())["best"][0] == "sound"
    with pytest.raises(UserError, match="Did you mean 'sound'"):
        held_out_best(scores, ["sond"])
