"""The launcher that the options ask for."""

import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec

from rlverdict.common.errors import UserError, missing_extra
from rlverdict.config.options import RunOptions
from rlverdict.engine.launchers.base import VISIBLE_DEVICES, Launcher


def make_launcher(options: RunOptions, remark: Callable[[str], None] = print) -> Launcher:
    from rlverdict.engine.launchers.processes import ProcessLauncher
    from rlverdict.engine.launchers.sequential import SequentialLauncher

    if options.uses_dask:
        if find_spec("distributed") is None:
            raise missing_extra("The dask launcher", "dask")
        from rlverdict.engine.launchers.dask.launcher import DaskLauncher

        return DaskLauncher(options.scheduler, options.workers, remark)
    if options.launcher == "slurm":
        _refuse_missing_slurm(options)
        from rlverdict.engine.launchers.slurm.launcher import SlurmLauncher

        return SlurmLauncher(options, remark)
    if options.launcher == "sequential":
        return SequentialLauncher()
    return ProcessLauncher(options.workers, _among_visible(options.devices))


def _refuse_missing_slurm(options: RunOptions) -> None:
    if find_spec("submitit") is None:
        raise missing_extra("The slurm launcher", "slurm")
    if options.slurm.executor == "slurm" and not all(map(shutil.which, ("sbatch", "squeue"))):
        cure = "Give the command on a login node, or try it here with slurm.executor=local."
        raise UserError(f"launcher=slurm: there is no sbatch on this machine. {cure}")
    if "%" in str(options.output_dir.resolve()):
        raise UserError("output_dir: Slurm cannot write logs to a path with %. Choose another.")


def local_launcher() -> Launcher:
    """One worker on this machine."""
    return make_launcher(RunOptions(n_jobs=1))


def _among_visible(devices: tuple[str, ...]) -> list[str]:
    """Numbers count the GPUs that this process can see, as they do in torch."""
    if not os.environ.get(VISIBLE_DEVICES):
        return list(devices)
    visible = os.environ[VISIBLE_DEVICES].split(",")
    for device in (each for each in devices if each.isdecimal() and int(each) >= len(visible)):
        problem = f"{VISIBLE_DEVICES} shows {len(visible)}, which are numbered from 0."
        raise UserError(f"devices: there is no GPU {device}: {problem}")
    return [visible[int(each)] if each.isdecimal() else each for each in devices]
