"""What we use of our dependencies and of CPython that they do not promise to keep.

A failure names the interface and the file of ours to adapt before a version bound is raised.
"""

import importlib
import inspect
import io
import os
import pickle
import pkgutil
import sys
from abc import ABCMeta
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args
from unittest.mock import Mock

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest


@contextmanager
def relied_on(interface, by):
    try:
        yield
    except Exception as error:
        pytest.fail(f"{interface} has changed, and {by} relies on it: {error!r}")


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.filterwarnings("ignore:ORJSONResponse is deprecated")
@pytest.mark.parametrize(
    ("name", "arguments", "by"),
    [
        ("numba.core.cgutils:get_or_insert_function", 3, "fast/fused/tiles.py"),
        ("numba.core.cgutils:alloca_once_value", 2, "fast/fused/tiles.py"),
        ("numba.core.cgutils:for_range", 2, "fast/fused/tiles.py"),
        ("numba.core.event:install_timer", 2, "dry_run.py"),
        ("numba.core.compiler_lock:global_compiler_lock.acquire", 0, "tensors/machine_code.py"),
        ("numba.core.codegen:get_host_cpu_features", 0, "tensors/machine_code.py"),
        ("torch.utils._python_dispatch:TorchDispatchMode", 0, "fast/traced/recorder.py"),
        ("joblib.externals.loky.backend.resource_tracker:ensure_running", 0, "launchers/system.py"),
        (
            "kedro_viz.api.apps:create_api_app_from_project",
            1,
            "the viz command, and --config with --params",
        ),
        ("kedro_viz.api.rest.responses.version:get_static_version_response", 0, "the viz command"),
    ],
)
def test_a_function_takes_the_arguments_that_we_give_it(name, arguments, by):
    with relied_on(name, by):
        inspect.signature(pkgutil.resolve_name(name)).bind(*[None] * arguments)


def test_numba_stores_and_loads_code_through_our_cache(tmp_path, monkeypatch):
    import numba

    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with relied_on("numba.core.caching or Dispatcher._cache", "jit/code_cache.py"):
        from rlverdict.jit.code_cache import CodeCache
        from rlverdict.jit.compiled import compiled

        first, second = compiled(double), compiled(double)
        assert isinstance(first._cache, CodeCache)
        assert (first(2), second(3)) == (4, 6)
        assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


def test_numba_can_switch_reference_counting_off():
    import numba

    with relied_on("Numba's option _nrt", "jit/compiled.py"):
        for is_counted in (True, False):
            first = numba.njit(_nrt=is_counted)(lambda array: array[0])
            first(np.zeros(1))
            assert first.overloads[first.signatures[0]].target_context.enable_nrt == is_counted


def test_numba_reports_the_time_that_it_compiles():
    import numba

    with relied_on("The event numba:compiler_lock", "dry_run.py"):
        from numba.core.event import install_timer

        seconds = []
        with install_timer("numba:compiler_lock", seconds.append):
            numba.njit(lambda: 1)()
        assert seconds


def test_numpy_exports_its_samplers():
    from rlverdict.fast.envs.draws import function_addresses

    if sys.platform != "linux":
        pytest.skip("other builds may hide them, and then the Python environments are used")
    with relied_on("numpy.random._generator's C functions", "fast/envs/draws.py"):
        assert function_addresses()


def test_cloudpickle_rebuilds_a_class_from_a_skeleton():
    from rlverdict.store.detaching import detached

    class Local:
        value = 1

    with relied_on("cloudpickle's _make_skeleton_class", "store/detaching.py"):
        make = cloudpickle.cloudpickle._make_skeleton_class
        assert parameters(make)[-2:] == ["class_tracker_id", "extra"]
        assert pickle.loads(cloudpickle.dumps(Local)) is Local
        assert detached(Local) is not Local
        assert detached(Local).value == 1


def test_loky_starts_a_process_with_variables_and_without_the_main_module():
    with relied_on("joblib's LokyProcess", "launchers/worker_process.py"):
        from joblib.externals.loky.backend.process import LokyProcess

        process = LokyProcess(target=print, args=(), env={"A": "1"})
        assert (process.env, process.init_main_module) == ({"A": "1"}, False)


def test_kedro_splits_params():
    with relied_on("kedro's _split_params", "the viz command"):
        from kedro.framework.cli.utils import _split_params

        assert _split_params(Mock(), Mock(), "a.b=1,c=x") == {"a": {"b": 1}, "c": "x"}


def test_kedro_takes_new_globals_after_it_has_resolved_the_old(tmp_path):
    from kedro.config import OmegaConfigLoader

    (tmp_path / "globals.yml").write_text("{a: old, b: kept}")
    (tmp_path / "catalog.yml").write_text("x: {a: '${globals:a}', b: '${globals:b}'}")
    loader = OmegaConfigLoader(str(tmp_path))
    with relied_on("OmegaConfigLoader._globals or _globals_oc", "project/config_loader.py"):
        assert loader["catalog"] == {"x": {"a": "old", "b": "kept"}}
        loader["globals"] = loader._globals | {"a": "new"}
        loader._globals_oc = None
        assert loader["catalog"] == {"x": {"a": "new", "b": "kept"}}


@pytest.mark.parametrize("name", ["ImagePreview", "JSONPreview", "TablePreview"])
def test_kedro_datasets_names_the_previews(name):
    with relied_on(f"kedro_datasets._typing.{name}", "datasets/"):
        assert pkgutil.resolve_name(f"kedro_datasets._typing:{name}").__name__ == name


def test_kedro_viz_loads_a_project_and_looks_up_its_version_where_we_replace_it():
    with relied_on("kedro-viz's server or router", "the viz command"):
        from kedro_viz.api.rest import router
        from kedro_viz.server import load_and_populate_data

        inspect.signature(load_and_populate_data).bind(Path(), "", package_name="", extra_params={})
        assert callable(router.get_version_response)
        assert "get_version_response()" in inspect.getsource(router)
        assert "get_run_status_response()" in inspect.getsource(router)


def test_mlflow_lets_go_of_its_database(tmp_path):
    from mlflow import MlflowClient
    from sqlalchemy import Engine

    with relied_on("MlflowClient._tracking_client.store.engine", "tracking/connection.py"):
        client = MlflowClient(f"sqlite:///{(tmp_path / 'mlflow.db').as_posix()}")
        assert isinstance(client._tracking_client.store.engine, Engine)
        client._tracking_client.store.engine.dispose()


def test_gymnasium_counts_steps_in_its_time_limit():
    env = gym.make("CartPole-v1", max_episode_steps=7)
    env.reset(seed=0)
    with relied_on("TimeLimit._max_episode_steps", "envs/making.py"):
        assert env._max_episode_steps == 7
    with relied_on("TimeLimit._elapsed_steps", "fast/handover.py"):
        assert vars(env)["_elapsed_steps"] == 0
        env._elapsed_steps = 6
        assert env.step(0)[3]


def test_gymnasium_keeps_generators_and_specs_where_we_look():
    env = gym.make("CartPole-v1")
    with relied_on("Env._np_random", "engine/interfaces.py"):
        assert env.unwrapped._np_random is None
        assert env.unwrapped.np_random is env.unwrapped._np_random
    with relied_on("Space._np_random", "testing/contract.py"):
        assert env.action_space.np_random is vars(env.action_space)["_np_random"]
    with relied_on("Wrapper._cached_spec", "store/fingerprint.py"):
        assert env.spec is vars(env)["_cached_spec"]


def test_gymnasium_describes_its_tasks_where_we_look():
    with relied_on("CartPoleEnv._sutton_barto_reward", "fast/envs/matching.py"):
        assert gym.make("CartPole-v1", sutton_barto_reward=True).unwrapped._sutton_barto_reward
    with relied_on("CliffWalkingEnv._cliff", "envs/grid_view.py"):
        assert np.flatnonzero(gym.make("CliffWalking-v1").unwrapped._cliff).tolist() == [
            *range(37, 47)
        ]


@pytest.mark.parametrize(
    "hooks", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
def test_torch_keeps_hooks_where_we_look(hooks):
    import torch

    layer, attribute = torch.nn.Identity(), f"_{hooks.removeprefix('full_')}s"
    getattr(layer, f"register_{hooks}")(print)
    with relied_on(f"torch.nn.Module.{attribute}", "fast/fused/parameters.py"):
        assert len(getattr(layer, attribute)) == 1


@pytest.mark.parametrize("algorithm", ["A2C", "DQN"])
def test_stable_baselines3_learns_through_the_methods_that_we_override(algorithm):
    sb3 = pytest.importorskip("stable_baselines3")
    model = getattr(sb3, algorithm)("MlpPolicy", "CartPole-v1", device="cpu")
    with relied_on("SB3's _init_setup_model", "agents/sb3/arguments.py"):
        assert "_init_setup_model" in parameters(type(model))
    for name, first, use in [
        ("_setup_learn", ["total_timesteps", "callback", "reset_num_timesteps"], "learn"),
        ("_update_current_progress_remaining", ["num_timesteps", "total_timesteps"], "learn"),
        ("_excluded_save_params", [], "save"),
    ]:
        with relied_on(f"SB3's {name}", "agents/sb3/pacing.py"), pytest.MonkeyPatch.context() as m:
            assert parameters(getattr(model, name))[: len(first)] == first
            m.setattr(model, name, Mock(side_effect=InterruptedError))
            with suppress(InterruptedError):
                getattr(model, use)(5 if use == "learn" else io.BytesIO())
            getattr(model, name).assert_called()
    for name in ("_last_obs", "_total_timesteps", "_vec_normalize_env"):
        with relied_on(f"SB3's {name}", "agents/sb3/pacing.py"):
            assert name in vars(model)


def test_a_dask_worker_shows_its_tasks_and_takes_new_handlers():
    distributed = pytest.importorskip("distributed")

    def look():
        worker = distributed.get_worker()
        return worker.state.tasks["look"].state, worker.status.name

    with distributed.Client(
        n_workers=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as client:
        with relied_on("Dask's Worker.state.tasks or Worker.status", "launchers/dask/host.py"):
            from distributed.worker_state_machine import TaskStateState

            assert client.submit(look, key="look").result(30) == ("executing", "running")
            assert "cancelled" in get_args(TaskStateState)
            assert {"closing", "closed", "failed"} <= set(distributed.Status.__members__)
        with relied_on("Dask's Worker.handlers", "launchers/dask/relay.py"):
            [worker] = client.cluster.workers.values()
            worker.handlers["ours"] = lambda comm: "heard"

            async def ask():
                async with distributed.rpc(worker.address) as remote:
                    return await remote.ours()

            assert client.sync(ask) == "heard"


def test_python_reads_variables_through_the_class_of_environ():
    with relied_on("os._Environ", "store/inputs/watching.py"):
        read = []

        class Watched(os._Environ):
            def __getitem__(self, name):
                read.append(name)
                return super().__getitem__(name)

        before, os.environ.__class__ = type(os.environ), Watched
        try:
            os.getenv("A"), os.environ.get("B"), "C" in os.environ
        finally:
            os.environ.__class__ = before
        assert read == ["A", "B", "C"]


def test_python_imports_by_name_through_gcd_import(monkeypatch):
    with relied_on("importlib._bootstrap._gcd_import", "store/inputs/watching.py"):
        spy = Mock(wraps=importlib._bootstrap._gcd_import)
        monkeypatch.setattr(importlib._bootstrap, "_gcd_import", spy)
        importlib.import_module("json")
        pkgutil.resolve_name("pickle:dumps")
        assert {"json", "pickle"} <= {call.args[0] for call in spy.call_args_list}


def test_python_marks_a_module_that_is_loading(tmp_path, monkeypatch):
    (tmp_path / "loading_probe.py").write_text("MARK = __spec__._initializing")
    monkeypatch.syspath_prepend(tmp_path)
    with relied_on("ModuleSpec._initializing", "store/inputs/in_memory.py"):
        module = importlib.import_module("loading_probe")
        del sys.modules["loading_probe"]
        assert (module.MARK, module.__spec__._initializing) == (True, False)


def test_python_shows_frames_and_names_the_caches_of_abstract_classes():
    with relied_on("sys._getframe", "store/inputs/frames.py"):
        assert sys._getframe().f_globals is globals()
    with relied_on("The prefix of _abc_impl", "store/fingerprint.py"):
        added = vars(ABCMeta("Empty", (), {}))
        assert all(name.startswith(("__", "_abc_")) for name in added)
