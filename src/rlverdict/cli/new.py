"""`rlverdict new`: a project is the shipped configuration, with `template/` laid over it."""

import re
from pathlib import Path

import click

from rlverdict.cli.command import Command
from rlverdict.common.errors import UserError
from rlverdict.common.files import write_whole
from rlverdict.common.installation import own_command, shipped_conf, shipped_schema
from rlverdict.common.names import labels

_TEMPLATE = Path(__file__).with_name("template")


@click.command(cls=Command)
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def new(directory: Path) -> None:
    """Write a Kedro project, with an example, into DIRECTORY."""
    if set("[]{}*?") & set(str(directory.resolve())):
        raise UserError(f"{directory.resolve()}: Kedro cannot use a path with [ ] {{ }} * or ?.")
    files = _project_files(_package_name(directory))
    if taken := next((directory / name for name in files if (directory / name).exists()), None):
        raise UserError(f"{taken} exists already. Choose a new folder.")
    try:
        for name, content in files.items():
            write_whole(directory / name, content)
    except OSError as error:
        raise UserError(f"{directory}: {error.strerror}. Choose another folder.") from None
    command = own_command("run", "--pipeline=compare", folder=directory.resolve())
    click.echo(f"Wrote a project to {directory}. In that folder, start with:\n  {command}")


def _package_name(directory: Path) -> str:
    """After the folder. The ending keeps it apart from libraries and from the user's modules."""
    [stem] = labels([directory.resolve().name]).values()
    return f"{'rl_' * stem[0].isdigit()}{stem.replace('-', '_')}_project"


def _project_files(package: str) -> dict[str, bytes]:
    conf = shipped_conf()
    shipped = [conf / "logging.yml", *conf.glob("base/**/*.yml")]
    own = [p for p in _TEMPLATE.rglob("*") if p.is_file() and p.parent.name != "__pycache__"]
    files = {f"conf/{path.relative_to(conf).as_posix()}": path.read_bytes() for path in shipped}
    for path in own:
        name = path.relative_to(_TEMPLATE).as_posix().replace("PACKAGE", package)
        files[name] = path.read_bytes().replace(b"PACKAGE", package.encode())
    parameters = "conf/base/parameters.yml"
    files[parameters] = re.sub(rb"(?m)^experiment: .*", b"experiment: example", files[parameters])
    files["conf/experiment.schema.json"] = shipped_schema().read_bytes()
    return files | {"conf/local/.gitkeep": b""}
