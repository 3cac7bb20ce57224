"""Running the Kedro project as a user would, on an experiment in a temporary folder."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

from rlverdict.store.user_code import used_modules

ROOT = Path(__file__).parents[1]


@dataclass
class Project:
    folder: Path
    name: str = "study"
    root: Path = ROOT
    """The Kedro project."""

    @property
    def output_dir(self):
        return self.folder / "out"

    @property
    def result_dir(self):
        return self.output_dir / "08_reporting" / self.name

    def write(self, text, file=None):
        """Write the experiment, or another file beside it."""
        path = self.folder / (file or f"{self.name}.yml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def arguments(self, pipeline, params):
        defaults = {
            "experiment": self.folder / f"{self.name}.yml",
            "output_dir": self.output_dir,
            "launcher": "sequential",
            "tracking": False,
        }
        joined = ",".join(f"{key}={value}" for key, value in (defaults | params).items())
        return [f"--pipeline{'s' * (',' in pipeline)}={pipeline}", "--params", joined]

    def run(self, pipeline="compare", *options, exit_code=0, **params):
        """`kedro run` in this process, which is quick. Returns all that it printed."""
        from kedro.framework.cli.project import run
        from kedro.framework.startup import bootstrap_project

        os.chdir(self.root)
        bootstrap_project(self.root)
        arguments = [*self.arguments(pipeline, params), *options]
        done = CliRunner().invoke(run, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
        assert done.exit_code == exit_code, done.output
        return done.output

    def start(self, pipeline="compare", env=None, **params):
        """`kedro run` in a process group of its own, for tests that signal it."""
        return subprocess.Popen(
            [sys.executable, "-m", "kedro", "run", *self.arguments(pipeline, params)],
            cwd=self.root,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def table(self, name):
        if (parquet := self.result_dir / f"{name}.parquet").exists():
            return pd.read_parquet(parquet)
        return pd.read_csv(
            self.result_dir / f"{name}.csv",
            dtype=dict.fromkeys(("agent", "agent_a", "agent_b", "env"), str),
            keep_default_na=False,
            na_values=[""],
        )

    def record(self):
        return json.loads((self.result_dir / "result.json").read_bytes())


def used_in(folder):
    """The modules from this folder that runs have used."""
    return [name for name, file in used_modules.items() if Path(file).is_relative_to(folder)]
