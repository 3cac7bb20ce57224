"""A result stored in format 1 must always load. Never regenerate `format_1/`.

It is of a chain of 4 states without slips, over 8 steps. Going right pays 0.05 for leaving the
first state and 1 for each of the 5 steps from the last.
"""

from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from rlverdict.engine.fitted import load_agent
from rlverdict.engine.jobs import rollouts
from rlverdict.results.folder import ResultFolder
from rlverdict.store.inventory import stored_runs
from rlverdict.store.records import Scores, read_record

STORED = Path(__file__).with_name("format_1")
RESULT = ResultFolder.of(STORED, "old")


def test_the_result_and_its_runs_are_read():
    assert [agent.name for agent in RESULT.metadata().agents] == ["planner", "learner"]
    assert len(pd.read_parquet(RESULT.path / "episodes.parquet")) == 2 * 300
    assert [(run.state, run.used_by) for run in stored_runs(STORED)] == [("finished", ["old"])] * 4


def test_the_policies_still_earn_their_scores():
    scores = pd.read_csv(RESULT.path / "scores.csv")["score"]
    assert scores[0] == pytest.approx(5.05)
    for name, score in zip(RESULT.metadata().run_folders, scores, strict=True):
        folder = STORED / "06_models" / name
        [evaluation] = folder.glob("evaluations/*.json")
        assert read_record(Scores, evaluation).score == pytest.approx(score)
        with closing(load_agent(folder)) as agent:
            assert next(rollouts.episodes(rollouts.policy_of(agent, {}), agent.env, 8, 0, 1))[
                0
            ] == pytest.approx(score)
