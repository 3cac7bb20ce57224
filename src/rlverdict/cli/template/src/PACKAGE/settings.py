"""Kedro's settings. Add to rlverdict's, as in `HOOKS = (*HOOKS, MyHooks())`."""

from rlverdict.settings import *  # noqa: F403
