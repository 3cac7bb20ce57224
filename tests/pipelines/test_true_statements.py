"""What the report says of a study whose agents or tasks are not all treated alike."""

import html

import pytest

from tests.importers.reading import write
from tests.pipelines.studies import write_study

pytestmark = pytest.mark.slow


def pays(scale):
    return f"{{constructor: bidding.Pays, params: {{scale: {scale}}}}}"


def page_of(project):
    return html.unescape((project.result_dir / "report.html").read_text())


def test_an_agents_own_environment_and_the_episodes_of_curves_are_stated(project):
    path = write_study(project, {"a": {}}, f"eval_env: {pays(2)}\nn_sim_curve: 3")
    path.write_text(f"{path.read_text()}\n  b: {{agent_class: bidding.Bids, train_env: {pays(5)}}}")
    project.run()
    assert "The runs of b were instead trained on Pays(scale=5)." in page_of(project)
    assert "of 1 fresh episode for the policy that is scored, and of 3 for" in page_of(project)


def test_one_tasks_eval_env_is_not_stated_of_all(project):
    plain = "constructor: bidding.Pays"
    task = f"envs: {{x: {{{plain}}}, y: {{{plain}, budget: {{steps: 6}}, eval_env: {pays(2)}}}}}"
    write_study(project, {"a": {}}, task=task)
    project.run()
    assert "For y, evaluation used Pays(scale=2)" in page_of(project)
    assert "The agents were trained on Pays." in page_of(project)


def test_variants_are_said_to_share_their_runs(project):
    write_study(project, {"a": {}}, f"eval_envs: {{x: {pays(2)}, y: {pays(3)}}}")
    project.run()
    assert "The scores on x and y share their training runs" in page_of(project)


@pytest.mark.parametrize(("returns", "is_withheld"), [("evaluation", True), ("training", False)])
def test_published_training_returns_are_not_ranked_against_evaluations(
    project, returns, is_withheld
):
    for seed in range(2):
        write(project.folder / f"logs/{seed}/0.monitor.csv", f"r,l,t\n{seed},1,1\n3,1,2\n")
    source = f"{{source: {project.folder / 'logs'}, agent: theirs, env: Pays}}"
    write_study(project, {"a": {"noise": 1}}, f"published: [{source}]\nreturns: {returns}")
    project.run()
    assert (project.table("pairs")["verdict"].tolist() == ["withheld"]) == is_withheld
