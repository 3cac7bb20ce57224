"""Errors that a user can fix, as a line without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
from kedro.io import DatasetError

from rlverdict.common.errors import UserError

_INTERRUPTED = 130


@contextmanager
def without_traceback(is_retraining: bool = False) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        command = "The same command, without retrain," if is_retraining else "The same command"
        stop = click.ClickException(f"interrupted. {command} goes on from here.")
        stop.exit_code = _INTERRUPTED  # type: ignore[misc]
        raise stop from None
    except UserError as error:
        raise click.ClickException(str(error)) from error
    except (OSError, DatasetError) as error:
        cause: BaseException | None = error
        while isinstance(cause, DatasetError):
            cause = cause.__cause__
        if not isinstance(cause, OSError):
            raise
        problem = f"{cause.filename or 'output_dir'}: {cause.strerror or cause}."
        cure = "Finished runs are kept; fix it and rerun."
        raise click.ClickException(f"{problem} {cure}") from error
