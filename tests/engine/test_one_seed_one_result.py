"""A run's numbers depend on its settings and seed, and on nothing else."""

import random

import numpy as np
import pandas as pd
import pytest

from rlverdict.common.randomness import global_state


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_workers_give_what_the_sequential_launcher_gives(study, n_jobs):
    study.use("Learner", "GlobalLearner", "Planner", env="GlobalWalk", n_fit=2)
    in_workers = study.run(n_jobs=n_jobs)
    assert len({entry["pid"] for entry in study.journal("start")}) == n_jobs
    in_workers.assert_same(study.run("here"))
    assert in_workers.tables.scores["score"].nunique() == 6


def test_a_module_that_reseeds_as_it_loads_treats_a_workers_first_run_like_the_rest(study):
    source = "import random\nfrom toys import GlobalWalk as Env\nrandom.seed(0)\n"
    (study.folder / "reseeding.py").write_text(source)
    study.use("GlobalLearner", train_env={"constructor": "reseeding.Env"}, n_fit=2)
    study.run(n_jobs=1).assert_same(study.run("here"))


def test_other_agents_and_their_order_change_nothing(study):
    study.use("GlobalLearner", env="GlobalWalk", n_fit=2)
    alone = study.run("alone").tables
    study.use("Planner", "Learner", "GlobalLearner", env="GlobalWalk")
    together = study.run().tables
    for name in ("scores", "episodes", "evaluations"):
        rows = getattr(together, name).query("agent == 'globallearner'").reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, getattr(alone, name), check_exact=True)


@pytest.mark.parametrize("budget", [{"steps": 300}, {"episodes": 40}])
def test_evaluations_and_checkpoints_change_nothing(study, budget):
    study.use("Learner", "GlobalLearner", env="GlobalWalk", budget=budget)
    plain = study.run("plain", eval_every=0)
    study.run(eval_every=7, checkpoint={"every_steps": 11}).assert_same(
        plain, ("scores", "episodes", "scalars")
    )


def test_the_callers_generators_neither_matter_nor_move(study):
    study.use("GlobalLearner", env="GlobalWalk")
    results = []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        before = global_state()
        results.append(study.run(f"out{seed}"))
        np.testing.assert_equal(global_state(), before)
    results[0].assert_same(results[1])


def test_another_seed_gives_other_runs(study):
    first, second = study.run(seed=1), study.run(seed=2)
    assert second.counts == {"trained": 1}
    assert first.tables.episodes["return"][0] != second.tables.episodes["return"][0]
