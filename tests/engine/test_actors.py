"""One run over several processes."""

import os
from functools import partial

import pytest

from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.jobs.job import Job, perform
from rlverdict.engine.launchers.base import Task
from rlverdict.engine.launchers.worker_process import WorkerProcess
from rlverdict.engine.scheduler import Scheduler
from rlverdict.pipelines.training.planner import RunPlanner
from tests.engine.study import has_ended, wait_until

pytestmark = pytest.mark.slow

TORCH = {"n_envs": 3, "n_steps": 8, "fused": False}
FUSED = TORCH | {"fused": True}


def use(study, agent="a2c", env="Slippery", settings=TORCH, **more):
    study.use(env=env, **more)
    study.settings["agents"] = {"it": {"agent_class": agent, "init_kwargs": settings}}


def actors_of(study):
    return {entry["pid"] for entry in study.journal("reset")} - {os.getpid()}


def test_actors_change_nothing_wherever_training_pauses_and_are_shut_down(study):
    """The callback pauses after each episode, mostly with steps already taken in the actors."""
    settings = TORCH | {"normalize": True, "frame_stack": 2, "horizon": 7, "batch_size": 12}
    use(study, "ppo", settings=settings, callbacks=["toys.Recorder"], collectors=["toys.Events"])
    split = study.run(n_actors=2)
    actors = actors_of(study)
    assert len(actors) == 2
    assert all(map(has_ended, actors))
    assert sum(entry["pid"] in actors for entry in study.journal("closed")) == 3
    whole = study.run("whole")
    split.assert_same(whole)
    assert split.stored.manifest.checksums == whole.stored.manifest.checksums
    assert study.run().counts == {"reused": 1}


@pytest.mark.parametrize("settings", [TORCH, FUSED])
def test_a_failure_in_an_actor_is_the_runs_and_its_checkpoint_needs_no_actors(study, settings):
    use(study, settings=settings, checkpoint={"every_steps": 50})  # inside a round of three copies
    whole = study.run("whole")
    resets_of_whole = len(study.journal("reset"))
    study.fault("env raises")
    alone, split = study.run("alone").failure, study.run(n_actors=2).failure
    assert (
        (split.message, split.step) == (alone.message, alone.step) == ("KeyError: 'slipped'", 117)
    )
    assert 'raise KeyError("slipped")' in split.traceback
    assert all(map(has_ended, actors_of(study)))
    study.fault(None)
    assert [int(path.stem) for path in study.files("*.ckpt")] == [50, 100]
    earlier = len(study.journal("reset"))
    resumed = study.run()
    resumed.assert_same(whole)
    assert resumed.stored.manifest.exact
    assert len(study.journal("reset")) - earlier < resets_of_whole


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_a_dead_actor_is_a_dead_worker_and_the_run_goes_on(study, n_jobs):
    use(study, checkpoint={"every_steps": 50})
    whole = study.run("whole")
    study.fault("env dies once")
    study.run(n_jobs=n_jobs, n_actors=1).assert_same(whole)
    assert len(study.journal("dying")) == 1
    wait_until(lambda: all(map(has_ended, actors_of(study))), "the actors end")


def test_a_stuck_actor_ends_with_its_run(study):
    use(study)
    study.fault("env hangs")
    options = RunOptions(output_dir=study.folder / "out", n_jobs=1)
    with Scheduler(options) as scheduler:
        [run] = RunPlanner(load_experiment(study.write(n_actors=1)), scheduler).runs
        task = Task(partial(perform, Job(run), store=scheduler.store))
    worker = WorkerProcess()
    worker.take(task)
    [stuck] = wait_until(lambda: worker.news() or study.journal("hanging"), "the actor hangs")
    worker.kill()  # as at the time limit
    wait_until(lambda: has_ended(stuck["pid"]), "the actor ends")


def test_an_environment_that_cannot_be_pickled_is_built_in_the_actor(study):
    use(study, env="Unsaveable")
    study.run(n_actors=1).assert_same(study.run("whole"))


@pytest.mark.parametrize("settings", [TORCH, FUSED])
def test_a_subclass_reaches_the_environment_in_the_actor(study, settings):
    (study.folder / "teacher.py").write_text(
        "from rlverdict.agents import A2CAgent\n"
        "class Teacher(A2CAgent):\n"
        "    def update(self, batch):\n"
        "        self.env.raise_bonus()\n"
        "        self.envs[1].set_wrapper_attr('bonus', self.env.bonus * 2)\n"
        "        return super().update(batch)\n"
    )
    use(study, "teacher.Teacher", settings=settings)
    split = study.run(n_actors=1)
    split.assert_same(study.run("whole"))
    assert split.tables.episodes["return"].max() > 50


def test_an_environment_that_draws_from_a_global_generator_is_refused(study):
    use(study, env="GlobalWalk")
    assert "draw from self.np_random" in study.run(n_actors=1).failure.message


@pytest.mark.parametrize(
    ("agent", "settings", "remark"),
    [
        ("toys.Learner", {}, "only our PPO and A2C can use actors"),
        ("a2c", TORCH | {"n_envs": 1}, "n_envs = 1 leaves some of 2 actors without work"),
    ],
)
def test_actors_that_cannot_help_are_remarked_on(study, agent, settings, remark):
    use(study, agent, settings=settings, budget={"steps": 20})
    done = study.run(n_actors=2)
    assert done.failure is None
    assert any(remark in text for text in done.remarks)
