"""Runs on a scheduler and workers that share no folder with the client."""

import errno
import os
import signal
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

from rlverdict.common.errors import UserError
from rlverdict.common.files import locked, write_whole
from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.jobs import remote
from rlverdict.engine.listener import Listener
from rlverdict.engine.scheduler import Scheduler
from rlverdict.offpolicy.design import Design
from rlverdict.offpolicy.sweep import Sweep
from rlverdict.pipelines.training.planner import RunPlanner
from tests.engine.cluster import CLIENTS_FOLDER, Cluster
from tests.engine.study import Study, has_ended, wait_until
from tests.project import Project

pytestmark = pytest.mark.slow

pytest.importorskip("distributed")

DAWDLING = {"budget": {"steps": 2000}, "eval_every": 1000, "checkpoint": {"every_seconds": 0.2}}


@pytest.fixture(scope="module")
def standing_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(standing_cluster):
    standing_cluster.fault_file.write_text("")
    if not standing_cluster.workers:
        standing_cluster.add_worker()
    return standing_cluster


@pytest.fixture
def study(tmp_path, monkeypatch, cluster):
    (tmp_path / CLIENTS_FOLDER).mkdir()
    return Study(tmp_path / CLIENTS_FOLDER, monkeypatch, cluster.journal)


@pytest.fixture
def there(cluster):
    return {"launcher": "dask", "scheduler": cluster.address}


def saved_steps(study):
    return max((int(path.stem) for path in study.files("*.ckpt")), default=0)


def stored_files(folder):
    files = (path for path in (folder / "06_models").rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_every_launcher_gives_the_same_tables_and_files(study, there):
    study.use("Learner", "GlobalLearner", "Heavy", n_fit=2, collectors=["toys.Events"])
    here, away = study.run("here"), study.run(on=there)
    away.assert_same(here)
    study.run("processes", n_jobs=1).assert_same(here)
    assert away.counts == {"trained": 6}
    ours, theirs = stored_files(study.folder / "here"), stored_files(study.folder / "out")
    assert ours.keys() == theirs.keys()
    # The others hold how long the run took, or a pickle, whose bytes may differ.
    comparable = [path for path in ours if path.suffix in (".parquet", ".npz", "")]
    assert {path.name for path in comparable} >= {"events", "episodes.parquet", "300.npz"}
    assert [path for path in comparable if ours[path] != theirs[path]] == []


def test_stored_runs_travel_out_to_be_scored_again_or_trained_further(study, there):
    study.use("Heavy")
    study.run()
    rescored = study.run(on=there, n_sim=7)
    assert (rescored.counts, rescored.starts) == ({"reused": 1}, [])
    rescored.assert_same(study.run("here", n_sim=7))
    longer = study.run(on=there, budget={"steps": 500})
    assert longer.starts == [300]
    longer.assert_same(study.run("here", budget={"steps": 500}))


def test_a_package_goes_with_its_data_and_the_modules_that_it_imports(study, cluster, capsys):
    (study.folder / "lab").mkdir()
    (study.folder / "lab" / "__init__.py").write_text("import lab_units")
    (study.folder / "lab_units.py").write_text("")
    # Large enough to be sent once, so that the second worker has to ask for it.
    (study.folder / "lab" / "table.bin").write_bytes(np.random.default_rng(0).bytes(100_000))
    (study.folder / "lab" / "rate.txt").write_text("0.125")
    (study.folder / "lab" / "agent.py").write_text(
        "from pathlib import Path\n"
        "from toys import Learner\n"
        "class Reader(Learner):\n"
        "    def fit_statistics(self):\n"
        "        print('rate', Path(__file__).with_name('rate.txt').read_text())\n"
        "        return {}\n"
    )
    study.settings["agents"] = {"reader": {"agent_class": "lab.agent.Reader"}}
    second = cluster.add_worker("--no-nanny")
    try:
        cluster.wait_for_workers()
        assert study.run(on={"scheduler": str(cluster.file)}, n_fit=2).counts == {"trained": 2}
    finally:
        cluster.kill(second)
    assert len({entry["pid"] for entry in study.journal("start")}) == 2
    assert capsys.readouterr().out == "rate 0.125\n" * 2


def test_tuning_trials_are_the_same(study, there):
    search = {"rate": {"low": 0.01, "high": 1.0}}
    study.settings["agents"]["learner"]["search"] = search
    study.settings["tuning"] = {"n_trials": 3, "n_fit": 1, "pruner_method": "halving"}
    away = study.run(on=there)
    assert os.getpid() not in {entry["pid"] for entry in study.journal("start")}
    here = study.run("here")
    away.assert_same(here)
    assert away.stored.manifest.settings == here.stored.manifest.settings
    assert away.stored.manifest.settings["rate"] != 0.3


def test_an_offpolicy_sweep_is_the_same(study, there):
    file = study.folder / "sweep.yml"
    file.write_text(
        "n_fit: 2\nbudget: {steps: 300}\nn_sim: 2\neval_horizon: 30\n"
        "train_env: rlverdict/PuddleWorld-v0\n"
        "offpolicy: {objectives: [episodic, excursions], excursion_spacing: 5}\n"
        "agents:\n  ace:\n    agent_class: ace\n    grid: {eta: [0, 1]}\n"
        "    init_kwargs: {alpha_a: 0.1, alpha_w: 0.1, alpha_v: 0.01, lambda_c: 0.5}\n"
    )
    arrays = []
    for out, where in (("here", {"launcher": "sequential"}), ("away", there)):
        with Scheduler(RunOptions(output_dir=study.folder / out, **where)) as scheduler:
            sweep = Sweep(Design(load_experiment(file)), scheduler)
            files = [sweep.policies, *map(sweep.performance, ("episodic", "excursions"))]
        assert sweep.failures == {}
        arrays.append([each.slices().tobytes() for each in files])
        assert np.ptp(sweep.policies.slices()["weights"]) > 0
    assert arrays[0] == arrays[1]


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("raises", {}, "KeyError: 'lost'"),
        ("dies", {"retries": 1}, "its worker died 2 times: it was killed"),
    ],
)
def test_a_failure_comes_home_and_the_rerun_resumes(
    study, cluster, there, fault, settings, message
):
    study.use("Faulty", checkpoint={"every_steps": 100}, **settings)
    cluster.fault_file.write_text(fault)
    assert study.run(on=there).failure.message.startswith(message)
    assert len(study.files("failure.json")) == 1
    assert study.run().starts == [100]
    assert study.files("failure.json") == []


def test_a_run_that_is_asked_to_end_saves_its_work_and_needs_no_retry(study, cluster, there):
    """At a wall time, SLURM sends SIGTERM to every process of the job."""
    study.use("Faulty", retries=0)
    cluster.fault_file.write_text("evicted")
    done = study.run(on=there)
    assert len(done.starts) == 2
    assert done.starts[1] >= 130
    done.assert_same(study.run("here"))


def test_a_checkpoint_that_finds_the_disk_full_is_made_up_for(study, there, monkeypatch):
    refusals = [OSError(errno.ENOSPC, "No space left on device")]

    def write(path, data):
        if refusals:
            raise refusals.pop()
        write_whole(path, data)

    monkeypatch.setattr(remote, "write_whole", write)
    study.use("Learner", checkpoint={"every_steps": 100})
    study.run(on=there).assert_same(study.run("here"))
    assert refusals == []
    assert study.run().counts == {"reused": 1}
    refusals += [OSError(errno.ENOSPC, "No space left on device")] * 100
    assert "No space left" in study.run("full", on=there).failure.message


def test_an_interrupt_loses_no_message_that_is_being_read(study, there, monkeypatch):
    interrupts = [signal.SIGINT]

    def write(path, data):
        if interrupts:
            signal.raise_signal(interrupts.pop())
        write_whole(path, data)

    monkeypatch.setattr(remote, "write_whole", write)
    with pytest.raises(KeyboardInterrupt):
        study.run(on=there)
    assert study.run().starts == []


def test_a_run_that_never_pauses_is_ended_at_its_time_limit(study, cluster, there):
    study.use("Planner", time_limit=0.1)
    cluster.fault_file.write_text("planner hangs")
    assert "raise time_limit" in study.run(on=there).failure.message


def test_a_run_goes_on_from_its_checkpoint_on_a_worker_that_joins_late(study, cluster, there):
    study.use("Dawdler", retries=0, **DAWDLING)
    whole = study.run("whole")
    cluster.fault_file.write_text("dawdles")
    with ThreadPoolExecutor(1) as background:
        running = background.submit(study.run, on=there)
        wait_until(lambda: saved_steps(study) > 200 or running.done(), "a checkpoint is home")
        cluster.kill(cluster.workers[0])
        cluster.add_worker()
        # Dask's own second try knows of no checkpoint; ours follows it.
        wait_until(lambda: study.journal("start")[-1]["step"] > 200 or running.done(), "it resumes")
        cluster.fault_file.write_text("")
        done = running.result()
    done.assert_same(whole)
    assert done.starts[-1] > 200


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_client_keeps_its_work_and_frees_the_workers(study, cluster, there, number):
    study.use("Dawdler", n_fit=2, **DAWDLING)
    whole = study.run("whole")
    cluster.fault_file.write_text("dawdles")
    with Project(study.folder).start(**there) as command:
        wait_until(lambda: saved_steps(study) > 200 or command.poll(), "a checkpoint is home")
        command.send_signal(number)
        output = command.communicate(timeout=120)[0]
    dawdled = study.journal("dawdling")
    wait_until(lambda: has_ended(dawdled[0]["pid"]), "the run's process ends")
    resumed = study.run()
    resumed.assert_same(whole)
    assert max(resumed.starts) > 200
    if number == signal.SIGINT:
        assert output.endswith("Error: interrupted. The same command goes on from here.\n")
        assert max(resumed.starts) == 199 + len(dawdled)


def test_a_run_that_another_command_holds_waits_for_it(study, there):
    study.use("Learner", n_fit=2)
    with Scheduler(RunOptions(output_dir=study.folder / "out")) as scheduler:
        first = RunPlanner(load_experiment(study.write()), scheduler).runs[0]
    with ThreadPoolExecutor(1) as background:
        with locked(scheduler.store.lock_path(first)):
            running = background.submit(study.run, on=there)
            wait_until(lambda: study.files("manifest.json") or running.done(), "the other is done")
            assert scheduler.store.find(first) is None
        assert running.result().counts == {"trained": 2}


def test_actors_need_no_free_slot_and_change_nothing(study, cluster, there):
    settings = {"n_envs": 3, "n_steps": 8}
    study.use(env="Slippery", n_fit=2)
    study.settings["agents"] = {"a2c": {"agent_class": "a2c", "init_kwargs": settings}}
    away = study.run(on=there, n_actors=2)
    assert away.failure is None
    actors = {entry["pid"] for entry in study.journal("reset")} - {os.getpid()}
    assert len(actors) == 2 * 2 + 2  # the learners' process evaluates, and a worker here tries it
    wait_until(lambda: all(map(has_ended, actors)), "the actors end")
    away.assert_same(study.run("here"))


def test_an_actor_that_is_ended_from_outside_needs_no_retry(study, cluster, there):
    settings = {"n_envs": 1, "n_steps": 8, "fused": False}
    study.use(env="Slippery", retries=0, budget={"steps": 50}, checkpoint={"every_steps": 30})
    study.settings["agents"] = {"a2c": {"agent_class": "a2c", "init_kwargs": settings}}
    cluster.fault_file.write_text("env is evicted once")
    study.run(on=there, n_actors=1, eval_every=0).assert_same(study.run("here", eval_every=0))
    assert len(study.journal("evicted")) == 1


def test_a_worker_without_rlverdict_that_joins_late_is_named(study, tmp_path):
    (tmp_path / "bare" / "empty").mkdir(parents=True)
    (tmp_path / "bare" / "empty" / "rlverdict.py").write_text("raise ImportError('not here')")
    with closing(Cluster(tmp_path / "bare")) as bare:

        class Latecomer(Listener):
            def remarked(self, text):
                bare.add_worker("--no-nanny", first_on_path=bare.folder / "empty")

        options = RunOptions(output_dir=study.folder / "out", scheduler=bare.address)
        with Scheduler(options, [Latecomer()]) as scheduler:
            comparison = RunPlanner(load_experiment(study.write()), scheduler)
            with pytest.raises(
                UserError, match=r"worker .* cannot import this rlverdict.*not here"
            ):
                comparison.finish(comparison.runs)


def test_other_software_is_refused_before_training(study, cluster, there, tmp_path):
    (other := tmp_path / "site" / "gymnasium-0.26.0.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: gymnasium\nVersion: 0.26.0\n")
    odd = cluster.add_worker("--no-nanny", first_on_path=other.parent)
    try:
        cluster.wait_for_workers()
        with pytest.raises(UserError, match=r"worker at tcp.*gymnasium is 0\.26\.0 there and 1\."):
            study.run(on=there)
    finally:
        cluster.kill(odd)
    assert study.journal("start") == []


def test_a_scheduler_that_dies_is_reported(study, tmp_path, caplog):
    (tmp_path / "doomed").mkdir()
    with closing(Cluster(tmp_path / "doomed")) as doomed:

        class Saboteur(Listener):
            def remarked(self, text):
                assert text.startswith("Waiting for workers to join")
                doomed.kill(doomed.scheduler)

        options = RunOptions(output_dir=study.folder / "out", scheduler=doomed.address)
        with Scheduler(options, [Saboteur()]) as scheduler:
            comparison = RunPlanner(load_experiment(study.write()), scheduler)
            with pytest.raises(UserError, match="lost the Dask scheduler"):
                comparison.finish(comparison.runs)
    assert "Failed to reconnect" not in caplog.text


def test_a_scheduler_that_is_not_there_is_named(study):
    with closing(socket.create_server(("127.0.0.1", 0))) as taken:
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
    with pytest.raises(UserError, match=f"no Dask scheduler answers at {address}"):
        study.run(on={"scheduler": address})
    with pytest.raises(UserError, match="not the file of a running Dask scheduler"):
        study.run(on={"scheduler": str(study.folder / "scheduler.json")})
    with pytest.raises(UserError, match="Give tcp://HOST:PORT"):
        study.run(on={"scheduler": "tcp://127.0.0.1:port"})
    with pytest.raises(UserError, match="with certificates in Dask's configuration"):
        study.run(on={"scheduler": address.replace("tcp", "tls")})


def test_files_that_a_worker_had_no_room_for_are_sent_again(study, monkeypatch):
    """The local cluster's worker is in this process, where its disk can be made to fill."""

    def fill_the_disk(archive, folder):
        monkeypatch.setattr(zipfile.ZipFile, "extractall", extract)
        folder.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    extract = zipfile.ZipFile.extractall
    monkeypatch.setattr(zipfile.ZipFile, "extractall", fill_the_disk)
    with (study.folder / "toys.py").open("a") as toys:
        toys.write("note('imported', file=__file__)")
    assert study.run(on={"launcher": "dask"}).counts == {"trained": 1}
    assert zipfile.ZipFile.extractall is extract
    assert ".zip" in study.journal("imported")[-1]["file"]


def test_the_local_cluster_listens_on_loopback_alone_and_ends(study):
    def listening():
        sockets = psutil.Process().net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    before, during = listening(), set()

    class Spy(Listener):
        def finished(self, job, outcome):
            during.update(listening() - before)

    options = RunOptions(output_dir=study.folder / "out", launcher="dask", n_jobs=1)
    with Scheduler(options, [Spy()]) as scheduler:
        comparison = RunPlanner(load_experiment(study.write()), scheduler)
        comparison.finish(comparison.runs)
    assert {address.ip for address in during} == {"127.0.0.1"}
    assert listening() == before
    assert has_ended(study.journal("start")[0]["pid"])
    stored = study.run()
    assert stored.counts == {"reused": 1}
    stored.assert_same(study.run("here"))
