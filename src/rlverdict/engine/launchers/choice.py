"""The launcher that the options ask for."""

from collections.abc import Callable
from importlib.util import find_spec

from rlverdict.common.errors import missing_extra
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.base import Launcher


def make_launcher(options: RunOptions, remark: Callable[[str], None] = print) -> Launcher:
    from rlverdict.engine.launchers.processes import ProcessLauncher
    from rlverdict.engine.launchers.sequential import SequentialLauncher

    if options.uses_dask:
        if find_spec("distributed") is None:
            raise missing_extra("The dask launcher", "dask")
        from rlverdict.engine.launchers.dask.launcher import DaskLauncher

        return DaskLauncher(options.scheduler, options.workers, remark)
    if options.launcher == "sequential":
        return SequentialLauncher()
    return ProcessLauncher(options.workers)
