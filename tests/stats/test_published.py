"""Published scores, against values from rliable, SciPy and statsmodels."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from rlverdict.stats import StatisticsSettings, analyse, sample_efficiency
from rlverdict.stats.sequential import decide_sequentially
from tests.stats.frames import quick, row


@pytest.fixture(scope="module")
def expected(refdata):
    return json.loads((refdata / "expected.json").read_text())


@pytest.fixture(scope="module")
def atari(refdata):
    scores = pd.read_csv(refdata / "atari100k" / "scores.csv")
    scores = scores.rename(columns={"task": "env", "normalised_score": "score"})
    return {
        interval: analyse(scores, StatisticsSettings(interval=interval), normalised=True)
        for interval in ("percentile", "expanded")
    }


@pytest.fixture(scope="module")
def walker(refdata):
    batches = [
        pd.read_csv(refdata / "adastop" / f"walker{k}.csv", index_col=0) for k in range(1, 7)
    ]
    wide = pd.concat(batches, ignore_index=True).reset_index(names="run")
    return wide.melt("run", var_name="agent", value_name="score").dropna()


def within(share, interval):
    return approx(interval, abs=share * (interval[1] - interval[0]))


@pytest.mark.parametrize("name", ["mean", "median", "iqm", "optimality_gap"])
def test_atari_aggregates_match_rliable(atari, expected, name):
    for agent, known in expected["atari100k"]["agents"].items():
        plain, wide = (row(atari[k].summary, agent=agent, env="suite")._asdict() for k in atari)
        assert plain[name] == wide[name] == approx(known[name]["point"], rel=1e-6)
        low, high = plain[f"{name}_low"], plain[f"{name}_high"]
        assert [low, high] == within(0.08, known[name]["percentile_95"])
        assert wide[f"{name}_low"] < low < high < wide[f"{name}_high"]


def test_atari_profiles_match_rliable(atari, expected):
    profiles = atari["expanded"].profiles.set_index(["agent", "threshold"])
    for agent, known in expected["atari100k"]["agents"].items():
        found = profiles.loc[agent].loc[expected["atari100k"]["profile_tau"]]
        assert found["fraction"].tolist() == approx(known["profile"])
    assert profiles["fraction"].between(profiles["low"], profiles["high"]).all()


def test_atari_probability_of_improvement_matches_rliable(atari, expected):
    for pair, known in expected["atari100k"]["probability_of_improvement"].items():
        a, b = pair.split(" > ")
        found = row(atari["percentile"].pairs, agent_a=a, agent_b=b, env="suite")
        assert found.prob_improvement == approx(known["point"])
        if "percentile_95" in known:
            ends = [found.prob_improvement_low, found.prob_improvement_high]
            assert ends == within(0.15, known["percentile_95"])


@pytest.mark.parametrize("agent", ["dreamerv3", "ppo_fixhp"])
def test_atari_iqm_curve(refdata, expected, agent):
    folder = refdata / "atari100k"
    runs = json.loads(gzip.decompress((folder / f"atari100k-{agent}.json.gz").read_bytes()))
    table = pd.DataFrame(runs).explode(["xs", "ys"]).rename(columns={"seed": "run"})
    table["env"] = table["task"].str.removeprefix("atari_").str.replace("_", "")
    references = {
        game.task.lower(): (game.random, game.human)
        for game in pd.read_csv(folder / "random_human.csv").itertuples()
    }
    known = expected["atari100k"]["iqm_curve_last_value_at_or_before_step"][agent]
    steps = [int(step) for step in known]
    # Every run took 400,000 frames, though its last episode may have ended well before.
    table = table.assign(agent=agent, frames=400_000)
    curves = sample_efficiency(
        table, quick(), x="xs", y="ys", references=references, points=steps, end="frames"
    )
    assert curves[curves["env"] == "suite"]["iqm"].tolist() == approx(list(known.values()))


@pytest.mark.parametrize(("runs", "key"), [(5, "first_5"), (10, "first_10"), (30, "all")])
def test_walker_matches_scipy(walker, expected, runs, key):
    known = expected["adastop"][f"scipy_{key}_runs"]
    found = analyse(walker[walker["run"] < runs], quick())
    for agent, values in known["agents"].items():
        ours = row(found.summary, agent=agent)
        assert [ours.n, ours.mean, ours.sd, ours.iqm] == approx(
            [values[name] for name in ("n", "mean", "sd", "iqm")]
        )
        assert [ours.mean_low, ours.mean_high] == approx(values["student_t_95"])
    for ours in found.pairs.itertuples():
        values = known["pairs"][f"{ours.agent_a} vs {ours.agent_b}"]
        assert [ours.difference, ours.p, ours.p_adjusted] == approx(
            [values["difference"], values["welch_p"], values["welch_p_holm"]], rel=1e-6, abs=0
        )
        assert [ours.low, ours.high] == approx(values["welch_95"])
        assert ours.prob_improvement * ours.n_a * ours.n_b == approx(values["mann_whitney_u"])


@pytest.mark.parametrize(
    ("test", "key"),
    [
        ("permutation", "studentised_permutation_p_exact"),
        ("mann_whitney", "mann_whitney_p_scipy_auto"),
    ],
)
def test_walker_exact_p_values(walker, expected, test, key):
    known = expected["adastop"]["scipy_first_5_runs"]["pairs"]
    pairs = analyse(walker[walker["run"] < 5], quick(test=test)).pairs
    assert pairs["p"].tolist() == approx([values[key] for values in known.values()])


def test_walker_sampled_permutation_p_is_near_the_exact_one(walker, expected):
    known = expected["adastop"]["scipy_first_10_runs"]["pairs"]
    exact = np.array([values["studentised_permutation_p_exact"] for values in known.values()])
    found = analyse(walker[walker["run"] < 10], StatisticsSettings(test="permutation")).pairs["p"]
    assert (abs(found - exact) <= 4 * np.sqrt(exact * (1 - exact) / 10_000) + 1e-4).all()
    assert found.min() >= 1 / 10_001


@pytest.mark.parametrize("seed", range(4))
def test_walker_sequential_decisions(walker, expected, seed):
    """At half its α the adastop package has the level that we have at the whole."""
    known = expected["adastop"]["package_alpha_halved"]
    state = decide_sequentially(walker, StatisticsSettings(seed=seed))
    words = {"better": "larger", "worse": "smaller", "undecided": "equal"}
    assert known["pairs"] == {
        f"{a} vs {b}": {"decision": words[decision.verdict], "look": decision.look}
        for (a, b, _), decision in state.decisions.items()
    }
    assert state.finished
    assert state.runs_needed == known["runs_used"]
