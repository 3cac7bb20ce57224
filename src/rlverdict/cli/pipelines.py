"""`rlverdict run` and `rlverdict viz`: Kedro's own commands, in a project or in any folder."""

import os
import tomllib
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click

from rlverdict.cli.command import port_option
from rlverdict.common.installation import shipped_conf

_EXAMPLE = "For example: rlverdict run --pipeline=compare --params experiment=mine.yml,n_fit=5"


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def run(ctx: click.Context, arguments: tuple[str, ...]) -> None:
    """Run a pipeline, with the options of `kedro run`."""
    _configure_kedro()
    from kedro.framework.cli.project import run as kedro_run

    try:
        parsed = kedro_run.make_context("run", list(arguments), ctx.parent)
    except click.UsageError as error:
        raise click.UsageError(f"{error.format_message()}\n{_EXAMPLE}", error.ctx) from None
    with parsed:
        kedro_run.invoke(parsed)


@click.command()
@click.option("--params", default="", help="As for `run`: experiment=gridworld.")
@click.option("--env", "-e", help="The Kedro configuration environment.")
@port_option(4141)
@click.pass_context
def viz(ctx: click.Context, params: str, env: str | None, port: int) -> None:
    """Serve an experiment's graph and results in kedro-viz."""
    folder, package = _configure_kedro()
    warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # kedro-viz's own business
    import uvicorn
    from kedro.framework.cli.utils import _split_params
    from kedro_viz.api import apps
    from kedro_viz.api.rest import router
    from kedro_viz.api.rest.responses.version import get_static_version_response
    from kedro_viz.server import load_and_populate_data

    from rlverdict.project.context import current_request
    from rlverdict.project.workflow import last_run

    values: Any = _split_params(ctx, ctx.command.params[0], params)
    load_and_populate_data(folder, env, package_name=package, extra_params=values)
    # Or every visit would ask PyPI for the latest release, and hold the server up meanwhile.
    router.get_version_response = get_static_version_response
    router.get_run_status_response = partial(last_run, current_request())
    click.echo(f"kedro-viz: http://127.0.0.1:{port}  (Ctrl-C stops it)")
    app = apps.create_api_app_from_project(folder)
    uvicorn.run(app, host="127.0.0.1", port=port, log_config=None)


def _configure_kedro() -> tuple[Path, str]:
    """Returns the folder that `output_dir` is relative to, and the package of Kedro's settings."""
    project = _own_project()
    confs = [project / "conf", shipped_conf()] if project else [shipped_conf()]
    logging = next(conf / "logging.yml" for conf in confs if (conf / "logging.yml").is_file())
    os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(logging))  # read when Kedro is imported
    from kedro.framework.project import configure_project
    from kedro.framework.startup import bootstrap_project

    if project:
        return project, bootstrap_project(project).package_name
    configure_project("rlverdict.cli")
    return Path.cwd(), "rlverdict.cli"


def _own_project() -> Path | None:
    """The Kedro project around the current folder, unless it is for something else."""
    from kedro.utils import find_kedro_project

    folder = find_kedro_project(Path.cwd())
    if folder is None:
        return None
    file = folder / "pyproject.toml"
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8")).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise click.ClickException(f"{file}: {error}") from None
    kedro = tools.get("kedro", {})
    package = str(kedro.get("package_name"))
    settings = folder / kedro.get("source_dir", "src") / package / "settings.py"
    extends_ours = settings.is_file() and b"rlverdict" in settings.read_bytes()
    return folder if package == "rlverdict" or extends_ours else None
