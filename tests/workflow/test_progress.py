import io

from rich.console import Console

from rlverdict.experiment.engine import Engine
from rlverdict.experiment.options import RunOptions
from rlverdict.workflow.comparison import Comparison
from rlverdict.workflow.progress import ProgressBar
from tests.tuning.studies import experiment


def test_a_log_says_which_part_of_the_work_is_in_hand(tmp_path, monkeypatch):
    monkeypatch.setattr("rlverdict.workflow.progress._SECONDS_BETWEEN_LOG_LINES", -1)
    log = io.StringIO()
    pausing = {"pruner_method": "median", "partial_fit_fraction": 0.5, "batch_size": 2}
    spec = experiment(None, {"n_fit": 1}, n_trials=3, n_confirm=1, **pausing)
    options = RunOptions(output_dir=tmp_path, launcher="sequential")
    with Engine(options, [ProgressBar(Console(file=log))]) as engine:
        comparison = Comparison(spec, engine)
        comparison.finish(comparison.plan.runs)
    assert list(dict.fromkeys(line.split(":")[0] for line in log.getvalue().splitlines())) == [
        "Tuning, trials 0 to 1 at 50% of the budget",
        "Tuning, trials 0 to 1 at 100% of the budget",
        "Tuning, trial 2 at 50% of the budget",
        "Tuning, trial 2 at 100% of the budget",
        "Tuning, finalists",
        "Runs",
    ]
