"""Failures are results, and nothing is left open after one."""

import json

import pytest

from tests.engine.study import has_ended, wait_until


@pytest.mark.parametrize(
    ("fault", "status", "step", "message"),
    [
        ("raises", "failed", 130, "KeyError: 'lost'"),
        ("exits", "failed", 130, "SystemExit: 3"),
        ("loss", "diverged", 130, "value_loss is nan"),
        ("weights", "diverged", 100, "the policy's array 'q' holds NaN"),
        ("policy", "failed", 300, "in evaluation, ZeroDivisionError: no policy"),
    ],
)
def test_a_fault_is_recorded_and_retried_while_the_others_finish(
    study, fault, status, step, message
):
    study.use("Faulty", "Learner")
    study.fault(fault)
    done = study.run()
    failure = done.failure
    assert (failure.status, failure.step, failure.message) == (status, step, message)
    assert "Traceback" in failure.traceback
    assert done.tables.scores["status"].tolist() == [status, "ok"]
    assert done.tables.scores["score"].isna().tolist() == [True, False]
    assert done.tables.episodes.query("agent == 'faulty'")["step"].max() > step - 9
    study.fault(None)
    again = study.run()
    assert again.starts == ([] if fault == "policy" else [0])
    assert again.stored.manifest.seed == failure.seed
    again.assert_same(study.run("whole"))


@pytest.mark.parametrize("value", ["nan", "inf"])
@pytest.mark.parametrize("what", ["reward", "observation"])
def test_an_environment_that_is_not_finite_diverges(study, what, value):
    env = {"constructor": "toys.Spoilt", "params": {"what": what, "value": value}}
    failure = study.run(train_env=env).failure
    assert (failure.status, failure.step) == ("diverged", 50)
    assert what in failure.message


def test_code_that_fails_to_load_leaves_a_finished_run_whole(study, monkeypatch):
    def refuse(*_):
        raise ImportError("broken for now")

    study.run()
    with monkeypatch.context() as patch:
        patch.setattr("rlverdict.engine.jobs.job.refuse_edited_code", refuse)
        assert "broken for now" in study.run(n_sim=4).failure.message
    assert study.run(n_sim=4).counts == {"reused": 1}


def test_a_run_out_of_time_goes_on_when_given_more(study):
    study.use("Faulty")
    study.fault("slow")
    late = study.run(time_limit=0.2)
    assert "raise time_limit" in late.failure.message
    resumed = study.run(time_limit=600)
    assert resumed.starts == [late.failure.step]
    resumed.assert_same(study.run("whole"))


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_the_time_limit_stops_an_agent_that_never_pauses(study, monkeypatch, n_jobs):
    monkeypatch.setattr("rlverdict.engine.scheduler._GRACE_SECONDS", 0.2)
    study.use("Planner")
    study.fault("planner hangs")
    assert "raise time_limit" in study.run(n_jobs=n_jobs, time_limit=0.1).failure.message


def test_a_dead_workers_run_resumes_in_another(study):
    study.use("Faulty", checkpoint={"every_steps": 40})
    study.fault("dies once")
    done = study.run(n_jobs=1)
    assert (done.starts, done.counts) == ([0, 120], {"trained": 1})
    study.fault(None)
    done.assert_same(study.run("whole"))


def test_a_run_that_always_kills_its_worker_is_given_up_alone(study):
    study.use("Faulty", "Learner", env="Simulator", retries=1)
    study.fault("dies")
    done = study.run(n_jobs=2)
    assert len(study.journal("dying")) == 2
    assert done.counts == {"trained": 1, "failed": 1}
    assert done.failure.message.startswith("its worker died 2 times: it was killed")
    [record] = study.files("failure.json")
    assert json.loads(record.read_text())["seed"] == done.failure.seed
    simulators = [entry["child"] for entry in study.journal("simulator")]
    assert len(simulators) >= 3
    wait_until(lambda: all(map(has_ended, simulators)), "the environments' processes end")


@pytest.mark.parametrize("fault", [None, "raises", "policy", "interrupt"])
def test_every_environment_is_closed(study, fault):
    study.use("TwoEnvs", "GlobalLearner", "Faulty", env="Counted")
    study.fault(fault)
    try:
        study.run(callbacks=[{"evaluate": {"eval_rate": 15}}])
    except KeyboardInterrupt:
        assert fault == "interrupt"
    assert len(study.journal("closed")) == len(study.journal("opened")) > 15


def test_the_command_names_a_failure_and_exits_non_zero(study, project):
    study.use("Faulty", "Learner", n_fit=2)
    study.write()
    study.fault("raises")
    output = project.run(exit_code=1)
    assert "faulty on Walk, run 0 failed at step 130: KeyError" in output
    assert "- faulty on Walk, run 1 failed at step 130 (seed" in output
    assert "Traceback" not in output
    assert project.record()["runs"] == {"trained": 2, "reused": 0, "failed": 2}
    assert "KeyError" in (project.result_dir / "report.html").read_text()
    assert project.table("pairs")["verdict"].tolist() == ["withheld"]
