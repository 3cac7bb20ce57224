"""`rlverdict new`, and the commands that need no project."""

import json
import socket
import subprocess
import sys
from importlib import metadata
from urllib.request import urlopen

import pytest
from click.testing import CliRunner

from rlverdict.cli import cli
from tests.cli.serving import RLVERDICT, serving
from tests.project import ROOT

pytestmark = pytest.mark.slow

QUICK = "launcher=sequential,tracking=false"


def command(*arguments, exit_code=0):
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done.output


def quietly(folder, *arguments):
    done = subprocess.run(arguments, cwd=folder, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_version_is_the_installed_one():
    assert command("--version") == f"rlverdict {metadata.version('rlverdict')}\n"


def test_a_new_project_has_our_configuration_and_runs_its_example(tmp_path):
    project = tmp_path / "my study"
    command("new", project)
    for ours in set((ROOT / "conf" / "base").rglob("*.yml")) - {ROOT / "conf/base/catalog.yml"}:
        expected = ours.read_text("utf-8").replace("experiment: cartpole", "experiment: example")
        assert (project / ours.relative_to(ROOT)).read_text("utf-8") == expected
    example = project / "conf" / "base" / "experiments" / "example.yml"
    schema = example.parent / example.read_text("utf-8").splitlines()[0].partition("$schema=")[2]
    assert schema.read_bytes() == (ROOT / "docs" / "experiment.schema.json").read_bytes()
    kedro = [sys.executable, "-m", "kedro", "run", "--pipeline=compare", "--params", QUICK]
    assert "mine is better than random" in quietly(project, *kedro)
    assert (project / "data" / "08_reporting" / "example" / "report.html").is_file()
    again = quietly(project / "src", *RLVERDICT, "run", "-p", "fit", "--params", QUICK)
    assert again == "Runs:   30 reused\n"
    assert {p.name for p in (project / "src").iterdir()} == {"my_agent.py", "my_study_project"}


@pytest.mark.parametrize(
    ("folder", "message"), [(".", "README.md exists already"), ("a[1]", "cannot use a path with")]
)
def test_new_writes_nothing_where_it_should_not(tmp_path, folder, message):
    (tmp_path / "README.md").write_text("mine")
    assert message in command("new", tmp_path / folder, exit_code=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_run_and_viz_need_no_project_and_leave_only_the_output(tmp_path):
    """Even inside someone else's Kedro project, and beside a `conf` of another tool's."""
    (tmp_path / "pyproject.toml").write_text('[tool.kedro]\npackage_name = "theirs"')
    here = tmp_path / "here"
    (here / "conf").mkdir(parents=True)
    (here / "conf" / "logging.yml").write_text("not: ours")
    params = f"experiment=gridworld,output_dir=out,n_fit=1,budget.episodes=2,{QUICK}"
    printed = quietly(here, *RLVERDICT, "run", "--tags", "q_learning", "--params", params)
    assert printed == "Runs:   1 trained\n"
    with serving(here, "viz", "--params", params) as address:

        def get(path):
            with urlopen(f"{address}/api/{path}") as response:
                return json.load(response)

        [node] = [
            n
            for n in get("main")["nodes"]
            if n["name"].endswith("q_learning") and n["name"].startswith("scores_")
        ]
        assert [row[0] for row in get(f"nodes/{node['id']}")["preview"]["data"]] == ["q_learning"]
        assert get("version")["latest"] == metadata.version("kedro-viz")
    assert sorted(path.name for path in here.iterdir()) == ["conf", "out"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["here", "pyproject.toml"]


def test_mlflow_says_why_it_serves_nothing(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port} is in use" in command("mlflow", tmp_path, "--port", port, exit_code=2)
    assert "Run an experiment" in command("mlflow", tmp_path, "--port", port, exit_code=1)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}/")
    assert command("mlflow", "--port", port).endswith(f" at http://127.0.0.1:{port}\n")
