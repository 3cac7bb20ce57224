"""Many cheap kills, at the moments when a command changes the disk.

Each command is a fork of this process, which has imported everything, so it starts at once. It
counts the files that it opens for writing, renames and removes, and gets SIGKILL at a seeded one:
just before it, or up to a few milliseconds after. The same command is then given again, until one
ends by itself. Its folder must then match that of a command that was never disturbed.
"""

import contextlib
import os
import random
import shutil
import signal
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from rlverdict.cli import cli
from rlverdict.store.inventory import stored_runs

SHARES = {"training": 0.35, "tuning": 0.15, "scripts": 0.15, "merge": 0.2, "prune": 0.15}
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.truncate", "subprocess.Popen")
_LONGEST_DELAY = 0.004

# In awk, which starts in a millisecond.
SCRIPT = """BEGIN {
    srand(seed)
    for (step = 10; step <= steps; step += 10) {
        if (step == 10) print "step,return" > "log.csv"
        print step "," rand() > "log.csv"; fflush("log.csv")
    }
    for (k = 0; k < 3; k++) print k > ("weights" k ".bin")
}
"""
_COMMON = {"train_env": "FrozenLake-v1", "n_sim": 2, "n_sim_curve": 1, "n_fit": 2}
_LEARNER = {"agent_class": "q_learning"}
EXPERIMENTS: dict[str, dict[str, Any]] = {
    "training": {
        "budget": {"steps": 600},
        "eval_every": 200,
        "checkpoint": {"every_steps": 50},
        "agents": {"q_learning": _LEARNER, "random": {"agent_class": "random"}},
    },
    "tuning": {
        "budget": {"steps": 400},
        "eval_every": 0,
        "tuning": {"n_trials": 6, "batch_size": 2, "n_fit": 1, "n_finalists": 2, "n_confirm": 1},
        "agents": {"q_learning": _LEARNER | {"search": {"gamma": {"low": 0.5, "high": 0.99}}}},
    },
    "scripts": {
        "budget": {"steps": 300},
        "n_fit": 6,
        "agents": {
            "mine": {
                "command": "awk -v seed={seed} -v steps={steps} -v env={env} -f train.awk",
                "logs": {"returns": "training"},
            }
        },
    },
}


@dataclass
class Outcome:
    kills: Counter[str] = field(default_factory=Counter)
    comparisons: int = 0
    problems: list[str] = field(default_factory=list)


def _run(experiment: str, output_dir: str, *params: str) -> list[str]:
    """As far as the statistics, since drawing would take most of the time."""
    given = f"experiment={experiment}.yml,output_dir={output_dir},launcher=sequential,tracking=no"
    return ["run", "--to-nodes=compute_statistics", "--params", ",".join([given, *params])]


def _call(arguments: list[str]) -> None:
    with Path("output").open("w") as log, contextlib.redirect_stdout(log):
        cli.main(arguments, standalone_mode=False)


def _forked(arguments: list[str], at_change: int = 0, delay: float = 0) -> bool:
    """Whether the command was killed before it ended."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status not in (0, -signal.SIGKILL):
            raise RuntimeError(f"{' '.join(arguments)} failed: {Path('error').read_text()}")
        return status != 0
    here, seen = str(Path.cwd()), 0

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def count(event: str, details: tuple[Any, ...]) -> None:
        nonlocal seen
        is_write = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if event in _CHANGES or (is_write and str(details[0]).startswith(here)):
            seen += 1
            if seen == at_change:
                threading.Timer(delay, die).start() if delay else die()

    try:
        sys.setswitchinterval(1e-4)
        sys.addaudithook(count)
        _call(arguments)
        os._exit(0)
    except BaseException:
        seen = at_change + 1
        Path("error").write_text(traceback.format_exc())
        os._exit(1)


def differences(calm: Path, killed: Path) -> Iterator[str]:
    """In the tables, the chosen settings, and which runs are stored."""
    for path in sorted(calm.glob("08_reporting/*/*.*")):
        other = killed / path.relative_to(calm)
        if path.suffix == ".parquet":
            times = {"columns": "seconds", "errors": "ignore"}
            is_same = (
                pd.read_parquet(path).drop(**times).equals(pd.read_parquet(other).drop(**times))
            )
        else:
            is_same = path.read_bytes() == other.read_bytes()
        if not is_same:
            yield f"{path.name} differs"
    if _runs(calm) != _runs(killed):
        yield "the stored runs differ"


def _runs(output_dir: Path) -> list[Any]:
    """A run's name holds a digest of its settings, and so of what a search tried and chose."""
    return [
        (run.path.relative_to(output_dir.resolve()), run.state, run.steps, _own_files(run.path))
        for run in stored_runs(output_dir)
    ]


def _own_files(run: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in run.glob("out/*")}


class _Campaign:
    def __init__(self, seed: int, outcome: Outcome) -> None:
        self.rng, self.outcome = random.Random(seed), outcome

    def repeat(
        self, kind: str, n_kills: int, one_round: Callable[[Callable[..., None]], str]
    ) -> None:
        """`one_round` fills the folder `killed`, and names the one that it should equal."""
        kills = self.outcome.kills

        def under_fire(arguments: list[str], reach: int, gives_up: bool = False) -> None:
            """Each attempt may go a little further, since it first repeats some earlier writes."""
            for attempt in range(1 if gives_up else n_kills + 1):
                at_change = self.rng.randint(1, reach + attempt) * (kills[kind] < n_kills)
                delay = self.rng.choice([0, self.rng.uniform(0, _LONGEST_DELAY)])
                if not _forked(arguments, at_change, delay):
                    return
                kills[kind] += 1

        while kills[kind] < n_kills:
            shutil.rmtree("killed", ignore_errors=True)
            try:
                found = list(differences(Path(one_round(under_fire)), Path("killed")))
            except RuntimeError as error:
                found = [str(error)]
            self.outcome.comparisons += 1
            self.outcome.problems += [f"{kind}, by kill {kills[kind]}: {each}" for each in found]
            if found:
                return
        print(f"{kind}: {kills[kind]} kills", file=sys.stderr)


def _of_a_pipeline(name: str) -> Callable[[Callable[..., None]], str]:
    def one_round(under_fire: Callable[..., None]) -> str:
        under_fire(_run(name, "killed"), 25)
        return name

    return one_round


def _of_merge(under_fire: Callable[..., None]) -> str:
    under_fire(["merge", "first", "second", "--into", "killed"], 25)
    if _runs(Path("killed")) != _runs(Path("all")):  # before a command could make up for any
        raise RuntimeError("the merged runs differ")
    for name in EXPERIMENTS:
        _forked(_run(name, "killed"))
        if "trained" in Path("output").read_text():
            raise RuntimeError(f"{name} trained after the merge")
    return "all"


def _of_prune(under_fire: Callable[..., None]) -> str:
    """One run stays in use. The others are asked for again while prune is only half done."""
    shutil.copytree("fewer", "killed")
    for _ in range(3):
        under_fire(["prune", "killed"], 12, gives_up=True)
    _forked(_run("scripts", "killed"))
    if found := list(differences(Path("scripts"), Path("killed"))):
        raise RuntimeError(f"after an unfinished prune, {found[0]}")
    _forked(_run("scripts", "killed", "n_fit=1"))
    under_fire(["prune", "killed"], 6)
    return "pruned"


def kill_often(folder: Path, n_kills: int, seed: int) -> Outcome:
    outcome = Outcome()
    with contextlib.chdir(folder):
        Path("train.awk").write_text(SCRIPT)
        for name, experiment in EXPERIMENTS.items():
            Path(f"{name}.yml").write_text(yaml.safe_dump(_COMMON | experiment))
            _call(_run(name, name))  # here, so that the forks need import and compile nothing
            shutil.copytree(name, "all", dirs_exist_ok=True)
            last = (_COMMON | experiment)["n_fit"] - 1
            _call(_run(name, "first", "runs=0"))
            _call(_run(name, "second", f"runs=1..{last}"))
        shutil.copytree("scripts", "fewer")
        _call(_run("scripts", "fewer", "n_fit=1"))
        _call(_run("scripts", "pruned", "n_fit=1"))
        rounds = {name: _of_a_pipeline(name) for name in EXPERIMENTS}
        campaign = _Campaign(seed, outcome)
        for kind, one_round in (rounds | {"merge": _of_merge, "prune": _of_prune}).items():
            campaign.repeat(kind, round(SHARES[kind] * n_kills), one_round)
    return outcome
