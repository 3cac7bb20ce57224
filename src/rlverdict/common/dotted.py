"""Objects named by a dotted path."""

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
    # Left to find the module itself, `resolve_name` hides a submodule's ImportError, and prefers
    # a submodule to a function of the same name.
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not all(part.isidentifier() for part in [*module.split("."), attribute]):
        raise UserError(f"'{name}' is not a dotted name such as my_module.MyClass.")
    try:
        with users_code_from_source():
            return pkgutil.resolve_name(f"{module}:{attribute}")
    except (Exception, SystemExit) as error:
        raise UserError(_why_not_found(module, attribute, error)) from None


def _why_not_found(module: str, attribute: str, error: BaseException) -> str:
    if isinstance(error, AttributeError) and error.obj is sys.modules.get(module, ...):
        hint = did_you_mean(attribute, (n for n in dir(error.obj) if not n.startswith("_")))
        return f"module '{module}' has no '{attribute}'. {hint}".strip()
    if isinstance(error, ModuleNotFoundError):
        missing = error.name or ""
        if not f"{module}.".startswith(f"{missing}."):
            return f"module '{module}' needs '{missing}', which is not installed."
        parent, _, last = missing.rpartition(".")
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        names = [found.name for found in pkgutil.iter_modules(folders)]
        # Among all that is installed, something is always loosely alike.
        hint = did_you_mean(last, names if parent else get_close_matches(last, names, cutoff=0.8))
        cure = hint or "Put it beside the experiment file, or install it."
        return f"there is no module '{missing}'. {cure}"
    return f"importing '{module}' raised {describe_exception(error)}"


def describe_exception(error: BaseException) -> str:
    """One line with the error and the innermost place it came from."""
    frame = error.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    text = clipped(f"{type(error).__name__}: {error}", 2000)
    if frame is None or isinstance(error, SyntaxError):
        return text
    return f"{text} ({frame.tb_frame.f_code.co_filename}, line {frame.tb_lineno})"
