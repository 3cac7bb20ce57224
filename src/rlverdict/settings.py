"""Kedro's settings."""

import warnings

import kedro_datasets  # noqa: F401  (it turns Kedro's warnings back on, so it must come first)

from rlverdict.project.context import ExperimentConfigLoader, ExperimentContext, ExperimentSession
from rlverdict.project.hooks import InvocationHooks

# None of these is anything that a user can act on.
warnings.filterwarnings("ignore", message="Option '--pipeline' is deprecated")
warnings.filterwarnings("ignore", message=r"(?s).*register_new_resolver")
warnings.filterwarnings("ignore", message=".*Overriding environment rlverdict/")  # %reload_kedro

HOOKS = (InvocationHooks(),)
SESSION_CLASS = ExperimentSession
CONTEXT_CLASS = ExperimentContext
CONFIG_LOADER_CLASS = ExperimentConfigLoader
CONFIG_LOADER_ARGS = {
    "base_env": "base",
    "default_run_env": "local",
    "merge_strategy": {"parameters": "soft"},
    # Kedro's own patterns would also take experiments/catalog_study.yml for a catalog.
    "config_patterns": {
        kind: [f"{kind}*", f"{kind}*/**"] for kind in ("catalog", "parameters", "credentials")
    },
}
