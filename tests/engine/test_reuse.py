"""An edit retrains only what it touches, and a stale result is never reused."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import Budget
from rlverdict.common.errors import UserError
from rlverdict.config.loading import load_experiment
from rlverdict.engine.groups import groups_of
from rlverdict.engine.reasons import NotFitted
from rlverdict.store import runs
from rlverdict.store.fingerprint import Fingerprint, digest
from rlverdict.store.records import shared_optimum

MINE = """
from toys import Learner
from helpers.rates import RATE

class Mine(Learner):
    def learn(self, step):
        self.rate = RATE * 1.0
        super().learn(step)
"""


def trained(done):
    scores = done.tables.scores
    return [agent for agent, o in zip(scores["agent"], done.outcomes, strict=True) if o.trained]


def at(point):
    return lambda cell: replace(cell, evaluation=cell.evaluation.model_copy(update={"at": point}))


def test_an_unchanged_rerun_trains_and_writes_nothing(study):
    study.use("Learner", "Planner", n_fit=2)
    first = study.run()
    written = [path.stat().st_mtime_ns for path in study.files("*")]
    again = study.run()
    assert (first.counts, again.counts, again.starts) == ({"trained": 4}, {"reused": 4}, [])
    assert [path.stat().st_mtime_ns for path in study.files("*")] == written
    again.assert_same(first)


def test_more_seeds_leave_the_old_ones_alone(study):
    few, more = study.run(n_fit=2), study.run(n_fit=3)
    assert more.counts == {"trained": 1, "reused": 2}
    pd.testing.assert_frame_equal(more.tables.scores[:2], few.tables.scores, check_exact=True)


@pytest.mark.parametrize(
    "change",
    [
        {"n_sim": 5},
        {"eval_horizon": 2},
        {"eval_env": {"constructor": "toys.Walk", "params": {"bonus": 9}}},
    ],
)
def test_a_new_evaluation_rescores_without_training(study, change):
    before, after = study.run(), study.run(**change)
    assert (after.counts, after.starts) == ({"reused": 1}, [])
    assert after.outcomes[0].scores.score != before.outcomes[0].scores.score
    after.assert_same(study.run("afresh", **change))


@pytest.mark.parametrize("eval_every", [None, 0, 16])
@pytest.mark.parametrize(("unit", "amount"), [("steps", 256), ("steps", 150), ("episodes", 32)])
def test_a_larger_budget_goes_on_from_the_end(study, unit, amount, eval_every):
    study.use("GlobalLearner", env="GlobalWalk", eval_every=eval_every)
    short = study.run(budget={unit: amount})
    longer = study.run(budget={unit: 2 * amount})
    assert longer.starts == [short.stored.manifest.steps]
    longer.assert_same(study.run("afresh", budget={unit: 2 * amount}))
    assert study.run(budget={unit: amount}).counts == {"reused": 1}


@pytest.mark.parametrize(
    ("agent", "env"), [("Scheduled", "Walk"), ("Learner", "Unsaveable"), ("Forgetful", "Walk")]
)
def test_a_run_that_would_differ_is_not_continued(study, agent, env):
    study.use(agent, env=env)
    study.run()
    longer = study.run(budget={"steps": 500})
    assert longer.starts == [0]
    assert longer.stored.manifest.exact
    longer.assert_same(study.run("afresh", budget={"steps": 500}))


def test_a_smaller_budget_takes_no_checkpoint_from_past_its_end(study):
    study.use("Tally", eval_every=0, checkpoint={"every_steps": 1, "keep": 999})
    ends = study.run(budget={"episodes": 6}).tables.episodes["step"]
    shorter = study.run(budget={"episodes": 3})
    assert shorter.starts == [ends[2] - 1]
    assert np.load(shorter.stored.path / "policies" / "3.npz")["steps"] == ends[2]


def test_editing_settings_retrains_only_that_agent(study):
    study.use("Learner", "Tally")
    study.run()
    study.settings["agents"]["tally"]["init_kwargs"] = {"rate": 0.9}
    assert trained(study.run()) == ["tally"]


@pytest.mark.parametrize(
    ("file", "old", "new", "retrained"),
    [
        ("mine.py", "1.0", "0.1", ["mine"]),
        ("helpers/rates.py", "0.5", "0.1", ["mine"]),
        ("toys.py", "0.9 *", "0.1 *", ["learner", "mine"]),
        ("mine.py", "(Learner):", '(Learner):  # mine\n    """Says more."""\n', []),
    ],
)
def test_editing_source_retrains_those_that_use_it(study, file, old, new, retrained):
    (study.folder / "helpers").mkdir()
    (study.folder / "helpers" / "rates.py").write_text("RATE = 0.5\n")
    (study.folder / "mine.py").write_text(MINE)
    study.settings["agents"]["mine"] = {"agent_class": "mine.Mine"}
    before = study.run().tables.scalars
    path = study.folder / file
    path.write_text(path.read_text().replace(old, new))
    after = study.run()
    assert trained(after) == retrained
    module = file.removesuffix(".py").replace("/", ".")
    said = [f"Redoing 1 run of {agent}: the code of {module} has changed." for agent in retrained]
    assert after.remarks == said
    assert after.tables.scalars.equals(before) == (not retrained)  # so the new code really ran


def test_only_an_edit_since_the_last_run_with_these_settings_is_named(study):
    def append(line, file):
        with (study.folder / file).open("a") as source:
            source.write(line + "\n")

    (study.folder / "helpers").mkdir()
    append("RATE = 0.5", "helpers/rates.py")
    append(MINE, "mine.py")
    study.settings["agents"] = {"mine": {"agent_class": "mine.Mine"}}
    study.run()
    append("RATE = 0.6", "helpers/rates.py")
    study.run()
    append("EDITED = True", "mine.py")
    with pytest.raises(NotFitted, match=r"\(the code of mine has changed\)"):
        study.run(may_train=False)
    assert study.run(seed=77).remarks == []
    assert study.run(n_fit=2).remarks == ["Redoing 1 run of mine: the code of mine has changed."]


def test_source_edited_after_the_keys_were_made_is_never_stored_under_them(study):
    def edit_once_keyed(cell):
        assert cell.identity.key
        with (study.folder / "toys.py").open("a") as source:
            source.write("EDITED = True\n")
        return cell

    with (study.folder / "toys.py").open("a") as source:
        source.write("UNSEEN_BY_OTHER_TESTS = True\n")
    failure = study.run(adjust=edit_once_keyed).failure
    assert failure.message == "toys was edited while the experiment ran. Run it again."
    assert study.files("manifest.json") == []


def test_editing_what_an_id_stands_for_retrains(study, monkeypatch):
    lengths = []
    for limit in (2, 3):
        spec = gym.envs.registration.EnvSpec("Toy-v0", "toys:Walk", max_episode_steps=limit)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        lengths.append(study.run(train_env="Toy-v0").tables.episodes["length"].max())
    assert lengths == [2, 3]


def test_a_guests_key_covers_its_adapter(study):
    PPO, adapter = pytest.importorskip("stable_baselines3").PPO, "rlverdict.agents.sb3.adapter"
    (study.folder / "guest.py").write_text("from sb3_contrib import TQC\nclass Mine(TQC): ...")
    [cell] = groups_of(load_experiment(study.write()))
    for agent_class in ("stable_baselines3.PPO", "guest.Mine", PPO, type("X", (PPO,), {})):
        recipe = cell.recipe.model_copy(update={"agent_class": agent_class})
        assert adapter in replace(cell, recipe=recipe).identity.modules
    assert adapter not in cell.identity.modules


def test_evaluation_alone_refuses_to_train(study):
    with pytest.raises(NotFitted, match="learner on Walk, run 0 is not fitted"):
        study.run(may_train=False)
    assert study.journal("start") == []


def test_a_chosen_point_scores_what_a_run_of_that_length_would(study):
    study.use("Learner", "Planner", checkpoint={"every_steps": 70, "keep": 9})
    study.run()
    for point in (100, 140):  # a stored policy, and a checkpoint
        chosen = study.run(adjust=at(point), may_train=False)
        short = study.run(f"short{point}", budget={"steps": point})
        assert chosen.tables.scores["score"].tolist() == short.tables.scores["score"].tolist()
    with pytest.raises(UserError, match=r"at=5: .* Choose from: 70, 100, 140,"):
        study.run(adjust=at(5))


@given(st.integers(1, 10**6), st.integers(0, 10**6))
def test_a_budgets_default_points_hold_those_of_any_larger_one(amount, more):
    def points(steps):
        cell = runs.RunGroup("a", "e", 0, None, Budget(steps=steps), None, "a")
        return set(cell.run(0).points)

    assert {point for point in points(amount + more) if point < amount} <= points(amount)
    assert len(points(amount)) < 16


_settings = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["a", "1", "null", 0.5]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "1", 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(_settings, _settings)
def test_settings_share_a_key_exactly_when_they_are_equal(first, second):
    assert (digest(Fingerprint().of(first)) == digest(Fingerprint().of(second))) == (
        first == second
    )


def test_each_run_has_the_optimum_of_the_task_that_it_drew(study):
    study.use(env="drawn_bandit")
    done = study.run(
        n_fit=3, agents={"a": {"agent_class": "random", "init_kwargs": {"horizon": 9}}}
    )
    manifests = [outcome.stored.manifest for outcome in done.outcomes]
    scores = done.tables.scores["score"]  # Every policy is optimal.
    assert scores.nunique() == 3
    assert [each.optimal_return for each in manifests] == pytest.approx(list(scores))
    assert shared_optimum(manifests) is None
    assert shared_optimum(manifests[:1] * 2) == pytest.approx(scores[0])


def test_a_callback_that_evaluates_makes_training_depend_on_the_horizon(study):
    study.use("Learner", env="PaysOne", callbacks=["toys.StopAtTwelve"])
    assert study.run().stored.manifest.steps == 300
    assert study.run().counts == {"reused": 1}
    longer = study.run(eval_horizon=15)
    assert longer.stored.manifest.steps == 20 and "eval_horizon has changed" in longer.remarks[0]
    logging = [{"evaluate": {"eval_rate": 5}}]  # It stops nothing, so no score depends on it.
    study.run(callbacks=logging)
    assert study.run(callbacks=logging, eval_horizon=15).counts == {"reused": 1}
