"""A reader who does what a page says, block by block, in a copy of the project."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import yaml
from click.testing import CliRunner
from kedro.framework.cli.cli import KedroCLI
from kedro.framework.cli.project import run as kedro_run
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project

from rlverdict.cli import cli
from rlverdict.config.models import Experiment
from rlverdict.engine.launchers.sequential import SequentialLauncher
from rlverdict.project import config_loader as project
from tests.manual.shrinking import shrunk
from tests.project import ROOT

SHELLS = ("sh", "bash", "shell", "console")
NOT_CODE = ("text", "csv", "json", "toml")
_SERVERS = {"viz", "mlflow", "ipython", "jupyter"}
# What completes a block that shows only a part of an experiment.
_REST = {
    "train_env": "rlverdict/GridWorld-v0",
    "budget": {"steps": 100},
    "eval_horizon": 5,
    "agents": ["random"],
}


def copy_project(folder):
    shutil.copytree(ROOT / "conf" / "base", folder / "conf" / "base")
    shutil.copy(ROOT / "conf" / "logging.yml", folder / "conf")
    shutil.copy(ROOT / "pyproject.toml", folder)
    for empty in ("conf/local", "data", "notebooks", "src"):
        (folder / empty).mkdir()


class Reader:
    def __init__(self, folder, monkeypatch):
        self.is_full_size = False
        self._monkeypatch = monkeypatch
        self._variables = {"__name__": "__main__"}
        self._has_run = set()
        copy_project(folder)
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # Kedro adds to both
        monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(ROOT / "conf" / "logging.yml"))
        monkeypatch.setenv("KEDRO_DISABLE_TELEMETRY", "true")
        monkeypatch.setattr(
            "rlverdict.engine.scheduler.make_launcher", lambda *_: SequentialLauncher()
        )
        monkeypatch.setattr("rlverdict.report.plan_charts", lambda result, analysis: [])
        read_request = project.read_request
        monkeypatch.setattr(project, "read_request", lambda *a: self._cheap(read_request(*a)))

    def _cheap(self, request):
        request = replace(request, options=request.options.model_copy(update={"tracking": False}))
        return request if self.is_full_size else shrunk(request)

    def follow(self, block):
        """Returns what the block's commands printed."""
        if block.file:
            _write(block.file, block.code)
        if block.language == "python":
            self._python(block)
        elif block.language in ("yaml", "yml"):
            self._yaml(block)
        elif block.language in SHELLS or re.match("(kedro|rlverdict|make) ", block.code):
            lines = block.code.replace("\\\n", " ").splitlines()
            commands = filter(None, (shlex.split(line, comments=True) for line in lines))
            return "" if block.cannot_run_here else "".join(map(self._command, commands))
        else:
            assert block.language in ("", *NOT_CODE), f"no test reads {block.language} blocks"
        return ""

    def _python(self, block):
        code = compile(block.code, block.place, "exec")
        if block.cannot_run_here or block.file:  # a file is run by whatever names it
            return
        if "# kedro ipython" in block.code:
            self._run([])
            with KedroSession.create(Path.cwd()) as session:
                self._variables["catalog"] = session.load_context().catalog
        exec(code, self._variables)

    def _yaml(self, block):
        given = yaml.safe_load(block.code)
        has_task = bool(given.keys() & {"train_env", "envs", "suite", "base_config"})
        is_whole = has_task and "agents" in given
        if block.cannot_run_here or (block.file and not is_whole):
            return
        assert given.keys() & Experiment.model_fields.keys(), "no experiment: name its file"
        stand_ins = {"train_env": has_task, "budget": "n_episodes" in given}
        stand_ins["eval_horizon"] = bool(given.keys() & {"horizon", "offpolicy", "published"})
        rest = {k: v for k, v in _REST.items() if k not in given and not stand_ins.get(k)}
        if not block.file:
            _write("block.yml", block.code + (yaml.safe_dump(rest) if rest else ""))
        self._run(["--pipeline=check", "--params", f"experiment={block.file or 'block.yml'}"])

    def _command(self, words):
        for own in re.findall(r"experiment=((?:path/to/)?mine\.yml)", " ".join(words)):
            if not Path(own).exists():  # it stands for the reader's own experiment
                _write(own, yaml.safe_dump(_REST))
        match words:
            case ["source", ".venv/bin/activate"]:
                return ""
            case ["cd", folder]:
                self._monkeypatch.chdir(folder)
                return ""
            case ["--params", *_]:
                return self._run(["--pipeline=check", *words])
            case ["kedro" | "rlverdict", "run", *arguments]:
                return self._run(arguments)
            case ["kedro" | "rlverdict" as program, *arguments]:
                command = cli if program == "rlverdict" else KedroCLI(Path.cwd())
                return _invoke(command, arguments + ["--help"] * (arguments[0] in _SERVERS))
            case ["make", target, *settings]:
                assert re.search(f"^{target}:", (ROOT / "Makefile").read_text(), re.M), target
                params = [s.removeprefix("PARAMS=") for s in settings if s.startswith("PARAMS=")]
                return self._run(["--params", "".join(params)]) if target == "run" else ""
            case ["python", "-m", module, *_]:  # tests and benchmarks, which take minutes
                assert module != "pip", "mark the block: # Needs a download."
                assert importlib.util.find_spec(module), f"there is no module {module}"
                return ""
            case ["python", script]:
                sys.path.insert(0, str(Path(script).resolve().parent))
                runpy.run_path(script, run_name="__main__")
                return ""
        raise AssertionError(f"no test runs `{shlex.join(words)}`. Mark the block: # Needs …")

    def _run(self, arguments):
        line = " ".join(arguments)
        experiment = "".join(re.findall(r"experiment=[^, ]+", line))
        if re.search(r"(-p|--pipelines?)[= ]evaluate", line) and experiment not in self._has_run:
            self._run(["--params", experiment])
        if not re.search(r"(-p|--pipelines?)[= ](check|tune)", line):
            self._has_run.add(experiment)
        bootstrap_project(Path.cwd())
        return _invoke(kedro_run, arguments)


def _invoke(command, arguments):
    done = CliRunner().invoke(command, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
    assert done.exit_code == 0, f"{shlex.join(arguments)}\n{done.output}"
    return done.output


def _write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
