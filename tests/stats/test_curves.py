import math

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse, sample_efficiency
from rlverdict.stats.curves import curve_average
from tests.stats.frames import noise, quick

pytestmark = pytest.mark.filterwarnings("error")


def runs(*curves):
    rows = [("a", run, *point) for run, curve in enumerate(curves) for point in curve]
    return pd.DataFrame(rows, columns=["agent", "run", "step", "return"])


def cube(values):
    """From values [env, run, step]."""
    index = pd.MultiIndex.from_product(map(range, values.shape), names=["env", "run", "step"])
    return index.to_frame(index=False).assign(agent="a", **{"return": values.ravel()})


def test_a_run_holds_its_last_value_and_has_none_outside_its_span():
    table = runs([(10, 1), (30, 3)], [(20, 10), (40, 20)])
    found = sample_efficiency(table, quick(), points=[5, 10, 25, 30, 35, 50])
    assert found[["x", "n", "mean"]].values.tolist() == [
        [10, 1, 1],
        [25, 2, 5.5],
        [30, 2, 6.5],
        [35, 1, 10],
    ]
    assert found["low"].isna().tolist() == [True, False, False, True]


def test_a_declared_end_extends_a_run_unless_it_diverged():
    table = runs([(1, 2)], [(1, 4), (2, math.nan)]).assign(steps=5)
    found = sample_efficiency(table, quick(), points=[1, 5, 6], end="steps")
    assert found[["x", "n", "mean"]].values.tolist() == [[1, 2, 3], [5, 1, 2]]


def test_episodes_at_one_step_are_one_run():
    found = sample_efficiency(runs([(1, 0), (1, 0), (1, 3)], [(1, 5)]), quick())
    assert found[["n", "mean", "low", "high"]].values.tolist() == [[2, 3, 1, 5]]


def test_smoothing_looks_only_backwards():
    found = sample_efficiency(runs([(1, 0), (2, 0), (3, 6), (4, 6)]), quick(), smooth=3)
    assert found["mean"].tolist() == [0, 0, 2, 4]


def test_an_even_grid_spans_where_half_the_runs_have_values():
    table = runs(
        *[
            [(step, 1) for step in range(start, end)]
            for start, end in [(0, 41), (10, 51), (12, 999)]
        ]
    )
    assert sample_efficiency(table, quick(), points=5)["x"].tolist() == [10, 20, 30, 40, 50]


def test_every_point_has_the_same_draws():
    """Runs that keep their distances give a band of one width."""
    found = sample_efficiency(cube(noise(0, 1, 8, 1) + np.arange(6)), quick())
    width = found["high"] - found["low"]
    assert width[0] > 0
    assert width.tolist() == approx([width[0]] * 6)


@pytest.mark.parametrize("shared_runs", [False, True])
def test_a_point_of_a_suite_curve_is_the_analysis_of_that_step(shared_runs):
    values = noise(1, 3, 12, 2) + 2 * noise(2, 1, 12, 1)
    table, references = cube(values), dict.fromkeys("012", (0, 2))
    options = quick(n_resamples=20_000, curve_resamples=20_000, shared_runs=shared_runs)
    point = sample_efficiency(table, options, references=references).iloc[1]
    last = table[table["step"] == 1].rename(columns={"return": "score"})
    known = analyse(last, options, references=references).summary.iloc[0]
    assert point[["env", "x", "n"]].tolist() == ["suite", 1, 12]
    assert point["iqm"] == approx(stats.trim_mean(values[..., 1] / 2, 0.25, axis=None))
    assert point[["mean", "low", "high", "iqm_low", "iqm_high"]].tolist() == approx(
        known[["mean", "mean_low", "mean_high", "iqm_low", "iqm_high"]].tolist(),
        abs=0.04 * (known["mean_high"] - known["mean_low"]),
    )


def test_a_suite_curve_ends_with_its_shortest_task():
    table = cube(noise(3, 2, 3, 6)).query("env == 0 or step < 4")
    found = sample_efficiency(table, quick(), normalised=True)
    assert found.groupby("env")["x"].max().to_dict() == {"0": 5, "1": 3, "suite": 3}


def test_curves_ignore_the_order_of_the_rows():
    table = pd.concat([cube(noise(seed, 2, 4, 5)) for seed in range(3)])
    first, second = (
        sample_efficiency(each, quick(), normalised=True).sort_values(
            ["env", "x"], ignore_index=True
        )
        for each in (table, table.sample(frac=1, random_state=0))
    )
    assert_frame_equal(first, second, check_exact=True)


def test_a_curve_average_weighs_values_by_their_stretch():
    even, uneven = [(0, 1), (5, 2), (10, 6)], [(1, 0), (2, 0), (10, 5)]
    found = curve_average(runs(even, uneven, [(3, 7)], [(1, 1), (2, math.inf)]))
    assert found["score"].tolist() == approx([3, 4, 7, math.nan], nan_ok=True)


def test_no_rows_give_no_curves():
    assert sample_efficiency(runs()).empty
    assert sample_efficiency(runs([(1, math.nan)])).empty
    assert curve_average(runs()).columns.tolist() == ["agent", "env", "run", "score"]


def test_bad_input_names_the_cause():
    with pytest.raises(UserError, match="Did you mean 'step'"):
        sample_efficiency(runs([(1, 1)]), x="steps")
    with pytest.raises(UserError, match="row 2 has no step"):
        sample_efficiency(runs([(1, 1), (None, 2)]))
    with pytest.raises(UserError, match="at least 1"):
        sample_efficiency(runs([(1, 1)]), points=0)
