"""Objects named by a dotted path."""

import importlib
import pkgutil
import sys
from difflib import get_close_matches
from typing import Any

from rlverdict.common.bytecode import users_code_from_source
from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.common.wording import clipped


def import_dotted(name: Any) -> Any:
    """The object that `package.module.attribute` names; anything but a string is passed through."""
    if not isinstance(name, str):
        return name
    module_name, _, attribute = name.replace(":", ".").rpartition(".")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise UserError(f"'{name}' is not a dotted name such as my_module.MyClass.")
    module = _import_module(module_name)
    try:
        return getattr(module, attribute)
    except AttributeError:
        hint = did_you_mean(attribute, (n for n in dir(module) if not n.startswith("_")))
        raise UserError(f"module '{module_name}' has no '{attribute}'. {hint}".strip()) from None


def _import_module(name: str) -> Any:
    try:
        with users_code_from_source():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = error.name or ""
        if not f"{name}.".startswith(f"{missing}."):
            raise UserError(f"module '{name}' needs '{missing}', which is not installed.") from None
        parent, _, last = missing.rpartition(".")
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        names = [found.name for found in pkgutil.iter_modules(folders)]
        # Among all that is installed, something is always loosely alike.
        hint = did_you_mean(last, names if parent else get_close_matches(last, names, cutoff=0.8))
        cure = hint or "Put it beside the experiment file, or install it."
        raise UserError(f"there is no module '{missing}'. {cure}") from None
    except (Exception, SystemExit) as error:
        raise UserError(f"importing '{name}' raised {describe_exception(error)}") from None


def describe_exception(error: BaseException) -> str:
    """One line with the error and the innermost place it came from."""
    frame = error.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    text = clipped(f"{type(error).__name__}: {error}", 2000)
    if frame is None or isinstance(error, SyntaxError):
        return text
    return f"{text} ({frame.tb_frame.f_code.co_filename}, line {frame.tb_lineno})"
