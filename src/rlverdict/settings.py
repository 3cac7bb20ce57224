"""Kedro's settings."""

import warnings

import kedro_datasets  # noqa: F401  (it turns Kedro's warnings back on, so it must come first)

from rlverdict.project.catalog import StampedCatalog
from rlverdict.project.config_loader import ExperimentConfigLoader
from rlverdict.project.context import ExperimentContext
from rlverdict.project.hooks import CommandHooks
from rlverdict.project.session import ExperimentSession
from rlverdict.project.workflow import WorkflowHooks

# None of these is anything that a user can act on.
warnings.filterwarnings("ignore", message="Option '--pipeline' is deprecated")
warnings.filterwarnings("ignore", message=r"(?s).*register_new_resolver")
warnings.filterwarnings("ignore", message=".*Overriding environment rlverdict/")  # %reload_kedro

HOOKS = (CommandHooks(), WorkflowHooks())  # the last is called first
SESSION_CLASS = ExperimentSession
CONTEXT_CLASS = ExperimentContext
DATA_CATALOG_CLASS = StampedCatalog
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
