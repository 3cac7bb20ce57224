"""A few cells of the calibration, against theory and separately simulated figures."""

import math

import pytest
from pytest import approx

from benchmarks import calibration, threats


def near(rate, trials):
    return approx(rate, abs=3 * math.sqrt(rate * (1 - rate) / trials))


@pytest.mark.parametrize(
    ("shape", "sizes", "interval", "known"),
    [
        ("skewed", (5,), "expanded", {"mean": 0.82, "iqm": 0.98}),
        ("normal", (3,) * 5, "expanded", {"mean": 0.94, "iqm": 0.95}),
        ("normal", (3,) * 5, "percentile", {"mean": 0.85, "iqm": 0.86}),
    ],
)
def test_coverage(shape, sizes, interval, known):
    found = calibration.coverage(shape, sizes, interval, trials=400)
    for name, rate in known.items():
        assert found[name] == near(rate, 400)


@pytest.mark.parametrize(
    ("shapes", "test", "known"),
    [
        ([calibration.normal] * 2, "permutation", 12 / 252),
        ([calibration.normal] * 4, "welch", 0.034),
        (calibration.ONE_SD_APART, "welch", 0.27),
        (calibration.EQUAL_MEANS["bimodal against steady"], "welch", 0.24),
    ],
)
def test_rejections_at_five_runs(shapes, test, known):
    assert calibration.winners([[shape] for shape in shapes], 5, test, 1000) == near(known, 1000)


def test_the_sequential_design_finds_a_gap_of_one_sd():
    power, runs = calibration.sequential_winners([[each] for each in calibration.ONE_SD_APART], 100)
    assert power == near(0.88, 100)
    assert runs == approx(16, abs=2)


@pytest.mark.slow
def test_searches_as_units_undo_the_luck_of_tuning():
    assert threats.tuning("normal", 200, searches=1) == near(0.51, 200)
    assert threats.tuning("normal", 200, searches=5) == near(0.041, 200)


@pytest.mark.slow
def test_a_suite_is_no_guide_to_new_tasks():
    assert threats.new_tasks("normal", 200, 5) == (near(0.42, 200), near(0.05, 200))
