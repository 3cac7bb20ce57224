"""Several searches for an agent, and a search for each task."""

import pytest

from rlverdict.common.errors import UserError
from rlverdict.pipelines.training.planner import RunPlanner
from tests.tuning import toys
from tests.tuning.studies import ECHO, UNIT, checked, engine_in, experiment

OPPOSED = {
    "train_env": None,
    "envs": {"up": ECHO, "down": ECHO | {"params": {"scale": -1}, "budget": {"steps": 4}}},
}


def planned(folder, spec):
    """The studies, each run's x, and the seeds of the tuning that was trained."""
    toys.steps_taken.clear()
    with engine_in(folder) as scheduler:
        planner = RunPlanner(spec, scheduler)
        studies = [each.metadata for each in planner.tuned.values()]
        return (
            studies,
            [r.group.recipe.init_kwargs["x"] for r in planner.runs],
            set(toys.steps_taken),
        )


def test_more_searches_keep_the_first_and_share_nothing(tmp_path):
    [alone], _, first_seeds = planned(tmp_path, experiment(None, {"n_fit": 6}))
    studies, xs, seeds = planned(tmp_path, experiment(None, {"n_fit": 6}, searches=3))
    assert studies[0] == alone
    assert len(seeds - first_seeds) == len(seeds) == 2 * 4
    assert len({trial.parameters["x"] for study in studies for trial in study.trials}) == 3 * 4
    assert xs == [study.chosen["x"] for study in studies] * 2


def test_each_task_is_tuned_apart_in_every_search(tmp_path):
    agent, more = {"search": {"x": [0.3, 1.0]}}, OPPOSED | {"n_fit": 2}
    spec = experiment(agent, more, sampler_method="grid", per_env=True, searches=2)
    studies, xs, _ = planned(tmp_path, spec)
    assert [(s.env, s.search) for s in studies] == [("up", 0), ("up", 1), ("down", 0), ("down", 1)]
    assert xs == [0.3, 0.3, 1.0, 1.0]


def test_a_trial_pauses_at_the_same_share_of_each_tasks_budget():
    envs = {name: env | {"normalise": UNIT} for name, env in OPPOSED["envs"].items()}
    objective = checked(experiment(None, OPPOSED | {"envs": envs}, pruner_method="median"))["a"]
    groups = objective.configured({})
    points = [
        [j.run.until for j in objective.jobs(groups, "", 1, u)] for u in objective.stages.values()
    ]
    assert points == [[2, 1], [4, 2], [6, 3], [8, 4]]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"n_fit": "auto"}, "need a fixed number of runs"),
        ({"n_fit": 7}, "Use n_fit: 10"),
        ({"statistics": {"paired": True}}, "cannot be paired"),
    ],
)
def test_searches_must_share_the_runs_equally(more, message):
    with pytest.raises(UserError, match=f"tuning.searches: .*{message}"):
        checked(experiment(None, more, searches=5))


def test_the_variants_of_a_task_share_its_search(tmp_path):
    [plain], xs, _ = planned(tmp_path, experiment(None, {"n_fit": 1}))
    variants = {"same": ECHO, "reversed": ECHO | {"params": {"scale": -1}}}
    spec = experiment(None, {"n_fit": 1, "eval_envs": variants}, per_env=True)
    assert planned(tmp_path, spec) == ([plain], xs * 2, set())


def test_a_script_is_searched_on_whole_budgets_and_its_own_log():
    agents = {"a": {"command": ["python", "-c", "pass", "{x}"], "search": {"x": UNIT}}}
    objective = checked(experiment(None, {"agents": agents}, pruner_method="median", n_sim=7))["a"]
    assert objective.stages == {0: None}
    assert objective.configured({"x": 1})[0].evaluation == objective.groups[0].evaluation
    with pytest.raises(UserError, match=r"tuning\.eval_env: 'a' is a script"):
        checked(experiment(None, {"agents": agents}, eval_env=ECHO))
