"""Whether an experiment that is killed again and again ends as an undisturbed one does.

Run `python -m benchmarks.kills`. It has two parts, which `--part` chooses between. `processes`
sends SIGKILL at seeded random moments to a worker, to the parent, or to all at once, and reruns the
same command whenever the parent has died. `points` kills 1,000 small commands as they write; see
`kill_points.py`.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil
import yaml

from benchmarks.kill_points import kill_often

ROOT = Path(__file__).parents[1]
WITNESS = '''
import os
from pathlib import Path

from rlverdict.collectors import Collector


def tell(what):
    with Path(__file__).with_name(what).open("a") as file:
        file.write(f"{os.getpid()}\\n")


class Witness(Collector):
    """Keeps a line for each episode, and tells of resumes and of workers with work to lose."""

    def pre_training(self):
        self.log = (self.directory / "episodes.log").open("a")
        self.checkpoints_begun = 0
        if self.first_episode > 0:
            tell("resumes")

    def end_episode(self, record):
        print(*record, file=self.log)

    def flush(self):
        self.log.flush()
        self.checkpoints_begun += 1
        if self.checkpoints_begun == 2:
            tell("saved")

    def end_training(self):
        self.log.close()
'''


class Ordeal(NamedTuple):
    experiment: dict[str, Any]
    victims: list[str]
    longest_wait: float
    """Seconds between a worker's first checkpoint and the kill, at most."""


QUICK = Ordeal(
    {
        "train_env": "CartPole-v1",
        "n_fit": 4,
        "budget": {"steps": 25_000},
        "agents": {"random": {"agent_class": "random"}},
    },
    ["worker", "everything", "worker", "parent", "worker"],
    longest_wait=0.08,
)
FULL = Ordeal(
    {
        "train_env": "FrozenLake-v1",
        "n_fit": 4,
        "agents": {
            "ppo": {
                "agent_class": "ppo",
                "train_env": "CartPole-v1",
                "init_kwargs": {"n_steps": 256},
                "budget": {"steps": 10_000},
            },
            "q_learning": {"agent_class": "q_learning", "budget": {"steps": 15_000}},
            "random": {"agent_class": "random", "budget": {"steps": 120_000}},
        },
    },
    [*["worker"] * 7, "everything", *["worker"] * 8, "parent"] * 3,
    longest_wait=0.1,
)


@dataclass
class Tally:
    kills: Counter[str] = field(default_factory=Counter)
    resumes: int = 0
    """Runs taken up from a checkpoint in their middle."""
    problems: list[str] = field(default_factory=list)


class Command:
    """`kedro run` on the experiment in `folder`."""

    def __init__(self, folder: Path, output: str) -> None:
        self.folder = folder
        params = f"experiment={folder / 'ordeal.yml'},output_dir={folder / output}"
        with (folder / "output").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kedro", "run", f"--params={params},n_jobs=2,tracking=no"],
                cwd=ROOT,
                stdout=log,
                stderr=log,
            )

    def busy_worker(self) -> psutil.Process | None:
        """Wait for a worker that has saved a checkpoint. None if the command ends first."""
        while self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                saved = told(self.folder, "saved")
                for child in psutil.Process(self.process.pid).children():
                    if child.pid in saved and is_alive(child):
                        return child
            time.sleep(0.03)
        return None

    def kill(self, with_family: bool) -> list[str]:
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for member in family if with_family else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        deadline = time.monotonic() + 60
        while (orphans := list(filter(is_alive, family))) and time.monotonic() < deadline:
            time.sleep(0.02)
        for orphan in orphans:
            orphan.kill()
        noise = [line for line in self.output.splitlines() if not line.startswith("Runs: ")]
        return [f"{len(orphans)} orphans"] * bool(orphans) + [f"noise: {noise}"] * bool(noise)

    def finish(self) -> list[str]:
        return [f"the command failed: {self.output}"] if self.process.wait() else []

    @property
    def output(self) -> str:
        return (self.folder / "output").read_text()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def told(folder: Path, what: str) -> list[int]:
    return list(map(int, (folder / what).read_text().split()))


def survive(folder: Path, ordeal: Ordeal, seed: int) -> Tally:
    common = {"n_sim": 3, "n_sim_curve": 1, "retries": 100, "collectors": ["witness.Witness"]}
    (folder / "witness.py").write_text(WITNESS)
    (folder / "resumes").touch()
    (folder / "saved").touch()
    rng, tally = random.Random(seed), Tally(Counter(dict.fromkeys(ordeal.victims, 0)))

    def write_experiment(**more: Any) -> None:
        (folder / "ordeal.yml").write_text(yaml.safe_dump(ordeal.experiment | common | more))

    write_experiment()
    tally.problems += Command(folder, "calm").finish()
    write_experiment(checkpoint={"every_seconds": 0.001})
    command = Command(folder, "killed")
    for victim in ordeal.victims:
        worker = command.busy_worker()
        time.sleep(rng.uniform(0, ordeal.longest_wait))
        if worker is None or not is_alive(worker):
            tally.problems.append(f"training ended after {tally.kills.total()} kills")
            break
        tally.kills[victim] += 1
        if victim == "worker":
            worker.kill()
            while is_alive(worker):
                time.sleep(0.005)
        else:
            tally.problems += command.kill(with_family=victim == "everything")
            command = Command(folder, "killed")
    tally.problems += command.finish()
    tally.resumes = len(told(folder, "resumes"))
    tally.problems += differences(folder / "calm", folder / "killed")
    return tally


def differences(calm: Path, killed: Path) -> list[str]:
    result = Path("08_reporting", "ordeal")
    logs = [path.relative_to(calm) for path in calm.rglob("episodes.log")]
    found = [
        f"{path} differs"
        for path in (result / "scores.csv", *logs)
        if (calm / path).read_bytes() != (killed / path).read_bytes()
    ]
    for name in ("episodes.parquet", "evaluations.parquet", "scalars.parquet"):
        if not pd.read_parquet(calm / result / name).equals(
            pd.read_parquet(killed / result / name)
        ):
            found.append(f"{name} differs")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--part", choices=["processes", "points"])
    options = parser.parse_args()
    rows: dict[str, int] = {}
    problems = []
    if options.part != "points":
        with tempfile.TemporaryDirectory() as folder:
            tally = survive(Path(folder), QUICK if options.quick else FULL, options.seed)
        problems += tally.problems + ["no run resumed from a checkpoint"] * (tally.resumes == 0)
        rows |= {f"Kills: {victim}": count for victim, count in tally.kills.items()}
        rows["Resumes from the middle of a run"] = tally.resumes
    if options.part != "processes":
        with tempfile.TemporaryDirectory() as folder:
            outcome = kill_often(Path(folder), 40 if options.quick else 1000, options.seed)
        problems += outcome.problems
        rows |= {f"Kills in {kind}": count for kind, count in outcome.kills.items()}
        rows["Folders compared after those"] = outcome.comparisons
    print("| | |\n|---|---|", *(f"| {name} | {count} |" for name, count in rows.items()), sep="\n")
    print(f"| Differences, orphans and noise | {'; '.join(problems) or 'none'} |")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
