"""Which reinforcement-learning agent is better, and how sure can you be?"""

import os
from typing import TYPE_CHECKING

# Kedro and MLflow both report usage unless told otherwise before they are imported.
os.environ.setdefault("KEDRO_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import rlverdict.envs  # noqa: F401  (registers our ids with Gymnasium)
from rlverdict import compat
from rlverdict.common.lazy import lazy_exports

if TYPE_CHECKING:
    from rlverdict.api.agent_stats import AgentStats
    from rlverdict.api.comparing import compare_policies, plot_episode_rewards
    from rlverdict.api.experiments import parse_experiment_config
    from rlverdict.api.multiple_stats import MultipleStats
    from rlverdict.api.results import load_experiment_results
    from rlverdict.api.seeding import set_global_seed

compat.install()

__version__ = "0.1.0"
__all__ = [
    "AgentStats",
    "MultipleStats",
    "compare_policies",
    "load_experiment_results",
    "parse_experiment_config",
    "plot_episode_rewards",
    "set_global_seed",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "AgentStats": "rlverdict.api.agent_stats",
        "MultipleStats": "rlverdict.api.multiple_stats",
        "compare_policies": "rlverdict.api.comparing",
        "load_experiment_results": "rlverdict.api.results",
        "parse_experiment_config": "rlverdict.api.experiments",
        "plot_episode_rewards": "rlverdict.api.comparing",
        "set_global_seed": "rlverdict.api.seeding",
    },
)
