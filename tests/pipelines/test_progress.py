import io

from rich.console import Console

from rlverdict.config.options import RunOptions
from rlverdict.engine.scheduler import Scheduler
from rlverdict.lifecycle.progress import ProgressBar
from rlverdict.pipelines.training.planner import RunPlanner
from tests.tuning.studies import experiment


def test_a_log_says_which_part_of_the_work_is_in_hand(tmp_path, monkeypatch):
    monkeypatch.setattr("rlverdict.lifecycle.progress._SECONDS_BETWEEN_LOG_LINES", -1)
    log = io.StringIO()
    pausing = {"pruner_method": "median", "partial_fit_fraction": 0.5, "batch_size": 2}
    spec = experiment(None, {"n_fit": 1}, n_trials=3, n_confirm=1, **pausing)
    options = RunOptions(output_dir=tmp_path, launcher="sequential")
    with Scheduler(options, [ProgressBar(Console(file=log))]) as scheduler:
        comparison = RunPlanner(spec, scheduler)
        comparison.finish(comparison.runs)
    assert list(dict.fromkeys(line.split(":")[0] for line in log.getvalue().splitlines())) == [
        "Tuning, trials 0 to 1 at 50% of the budget",
        "Tuning, trials 0 to 1 at 100% of the budget",
        "Tuning, trial 2 at 50% of the budget",
        "Tuning, trial 2 at 100% of the budget",
        "Tuning, finalists",
        "Runs",
    ]


def test_a_fault_is_named_once_with_its_line_in_the_users_file(project):
    agent = project.write(
        """\
        import numpy as np
        from rlverdict.agents import RandomAgent
        class Broken(RandomAgent):
            def learn(self, transition):
                np.linalg.inv(np.zeros((2, 2)) if self.history.steps > 20 else np.eye(2))
        """,
        "broken.py",
    )
    project.write(
        "n_fit: 3\nbudget: {steps: 50}\ntrain_env: CartPole-v1\n"
        "agents: {mine: {agent_class: broken.Broken}}"
    )
    output = project.run("fit", exit_code=1)
    said = [line for line in output.splitlines() if "failed at step 21" in line]
    assert said == [
        "mine on CartPole-v1, run 0 failed at step 21: "
        f"LinAlgError: Singular matrix ({agent}, line 5)"
    ]


def test_check_reaches_for_the_cluster(project):
    project.write("budget: {steps: 50}\ntrain_env: CartPole-v1\nagents: {a: {agent_class: random}}")
    output = project.run("check", exit_code=1, launcher="dask", scheduler=project.folder / "s.json")
    assert "not the file of a running Dask scheduler" in output
