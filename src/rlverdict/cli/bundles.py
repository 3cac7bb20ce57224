"""`rlverdict export` and `rlverdict reproduce`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from rlverdict.cli.command import Command
from rlverdict.cli.pipelines import _configure_kedro
from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.common.wording import counted, listed

if TYPE_CHECKING:
    from rlverdict.bundles.reproduce import Finding

_WARNING = (
    "A bundle is code. Training its runs executes whatever its author wrote, with your rights. "
    "Use a container unless you trust them; --tables-only runs none of it."
)


@click.command(cls=Command)
@click.argument("experiment")
@click.option("--to", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--output-dir", type=click.Path(path_type=Path), help="Default: data.")
@click.option("--policies", is_flag=True, help="Add each run's final policy.")
@click.option("--not-blind", is_flag=True, help="Pack your files even if they could identify you.")
def export(
    experiment: str, to: Path, output_dir: Path | None, policies: bool, not_blind: bool
) -> None:
    """Pack the result of EXPERIMENT, a name or a file, for others to reproduce."""
    project, _ = _configure_kedro()  # which puts the project's modules on the path
    from rlverdict.bundles.export import export

    output_dir = (output_dir or project / "data").resolve()
    try:
        name = _name_of(experiment, output_dir)
        members, bundle = export(output_dir, name, to, policies, is_blind=not not_blind)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.") from None
    sizes = defaultdict(list)
    for name, member in sorted(members.items()):
        many = next((f for f in ("result/figures/", "policies/") if name.startswith(f)), None)
        if not name.endswith("/"):
            sizes[many or name].append(len(member.data))
    for name, own in sizes.items():
        count = f" ({counted(len(own), 'file')})" * name.endswith("/")
        click.echo(f"{sum(own) / 1e3:>10,.1f} kB  {name}{count}")
    click.echo(f"Wrote {to}, {to.stat().st_size / 1e6:,.1f} MB.")
    _say_what_is_lacking(bundle.variables, bundle.left_out)


@click.command(cls=Command)
@click.argument("bundle", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--all", "every_run", is_flag=True, help="Train every run again.")
@click.option("--sample", default=2, type=click.IntRange(1), help="Runs of each agent. Default: 2.")
@click.option("--tables-only", is_flag=True, help="Train nothing, and run none of its code.")
@click.option("--n-jobs", default=-1, help="Worker processes. Default: one for each core.")
@click.option("--max-size", default=2000, help="The most MB that it may unpack to. Default: 2000.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before running its code.")
def reproduce(
    bundle: Path,
    every_run: bool,
    sample: int,
    tables_only: bool,
    n_jobs: int,
    max_size: int,
    yes: bool,
) -> None:
    """Recompute the tables of an exported BUNDLE, and train some of its runs again.

    The exit status is 1 if anything is different beyond the runs' spread.
    """
    from rlverdict.bundles.archive import unpack

    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        unpack(bundle, folder / "bundle", max_size)
        from rlverdict.bundles.reproduce import Agreement, Reproduction
        from rlverdict.config.options import RunOptions

        options = RunOptions.parse({"output_dir": folder / "runs", "n_jobs": n_jobs})
        study = Reproduction(folder / "bundle")
        will_train = bool(study.bundle.n_fit) and not tables_only
        if will_train:
            click.secho(_WARNING, fg="yellow", err=True)
            if sys.stdin.isatty() and not yes:
                click.confirm("Go on?", abort=True, err=True)
        findings = _listed("Tables, recomputed from the scores", study.check_tables())
        try:
            if will_train:
                _say_what_is_lacking(study.bundle.variables, study.bundle.left_out)
                runs, count, total = study.retrain(options, None if every_run else sample)
                findings += _listed(f"{count:,} of {counted(total, 'run')}, trained again", runs)
        finally:  # a missing library is the likeliest cause of an error
            differences = study.differences()
            click.echo(
                "\n  ".join(["Versions and hardware that differ:", *(differences or ["none"])])
            )
            if study.bundle.n_fit and not study.bundle.hardware:
                click.echo("  The runs did not record their hardware.")
    counts = Counter(finding.agreement for finding in findings)
    tally = "; ".join(f"{counts[kind]:,} {kind.value}" for kind in Agreement if counts[kind])
    has_failed = bool(counts[Agreement.DIFFERENT])
    outcome = "Not reproduced" if has_failed else "Reproduced" if will_train else "The tables hold"
    click.echo(f"{outcome}: {tally}.")
    sys.exit(has_failed * 1)


def _name_of(experiment: str, output_dir: Path) -> str:
    from rlverdict.config.loading import load_experiment
    from rlverdict.results.folder import ResultFolder

    is_file = Path(experiment).is_file() and Path(experiment).suffix in (".yml", ".yaml")
    name = load_experiment(Path(experiment)).name if is_file else experiment
    if ResultFolder.of(output_dir, name).metadata() is None:
        names = (path.parent.name for path in output_dir.glob("08_reporting/*/result.json"))
        hint = did_you_mean(name, names) or "Run it first, or give --output-dir."
        raise UserError(f"there is no finished result '{name}' in {output_dir}. {hint}")
    return name


def _listed(title: str, findings: "Iterable[Finding]") -> "list[Finding]":
    findings = list(findings)
    click.echo(f"{title}:")
    for subject, agreement, detail in findings:
        click.echo(f"  {subject}: {agreement.value}" + f" ({detail})" * bool(detail))
    return findings


def _say_what_is_lacking(variables: list[str], files: list[str]) -> None:
    if variables:
        names = listed(f"${name}" for name in variables)
        click.echo(f"The runs read {names}. The bundle holds no variable's value.")
    if files:
        click.echo(f"The runs read {listed(files)} from outside the project, which is not packed.")
