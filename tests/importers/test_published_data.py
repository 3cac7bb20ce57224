"""Real files, against values that other programs computed from them."""

import json

import numpy as np
import pytest

from tests.importers.reading import outcomes, read, refusal


@pytest.fixture(scope="module")
def expected(refdata):
    return json.loads((refdata / "expected.json").read_text())


def test_adastop_batches(refdata, expected):
    found = outcomes(refdata / "adastop")
    for agent, known in expected["adastop"]["scipy_all_runs"]["agents"].items():
        assert len(found[agent, "walker"]) == known["n"]
        assert np.mean(found[agent, "walker"]) == pytest.approx(known["mean"])


def test_raw_atari_scores_and_references_give_the_normalised_table(refdata, expected):
    folder = refdata / "atari100k"
    normalised = read(folder / "scores.csv")
    raw = read(folder, files="*.json*", references=folder / "random_human.csv", last_episodes=5)
    scores = raw.tables.scores
    low, high = np.array([raw.references[env] for env in scores["env"]]).T
    assert normalised.normalised
    np.testing.assert_allclose(
        (scores["score"] - low) / (high - low), normalised.tables.scores["score"], atol=1e-9
    )
    for agent, mean in normalised.tables.scores.groupby("agent")["score"].mean().items():
        assert mean == pytest.approx(expected["atari100k"]["agents"][agent]["mean"]["point"])
    assert "references=" in refusal(folder / "random_human.csv")


def test_zoo_training_folders(refdata, expected):
    for folder, known in expected["sb3"].items():
        tables = read(refdata / "sb3" / folder).tables
        (run,) = tables.scores.itertuples()
        assert f"{run.agent}/{run.env}_1" == folder
        assert run.score == pytest.approx(known["last_eval_mean"])
        assert run.steps == known["last_eval_step"]
        assert len(tables.episodes) == known["episodes"]
        assert tables.episodes["step"].max() == known["steps"]
        trained = read(refdata / "sb3" / folder, returns="training", last_episodes=20).tables
        assert trained.scores["score"][0] == pytest.approx(known["mean_last_20_by_wall_clock"])


def test_zoo_benchmark(refdata, expected):
    found = {"-".join(cell): runs for cell, runs in outcomes(refdata / "zoo_benchmark").items()}
    known = expected["zoo_benchmark"]
    assert found == {name: [pytest.approx(known[name]["mean"])] for name in known}


def test_progress(refdata, expected):
    (run,) = read(refdata / "sb3_progress").tables.scores.itertuples()
    known = expected["sb3_progress"]
    assert (run.score, run.steps) == (known["last_ep_rew_mean"], known["last_step"])
