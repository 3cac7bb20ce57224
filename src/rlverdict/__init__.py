"""Which reinforcement-learning agent is better, and how sure can you be?"""

import os

# Kedro and MLflow both report usage unless told otherwise before they are imported.
os.environ.setdefault("KEDRO_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import rlverdict.envs  # noqa: F401  (registers our ids with Gymnasium)

__version__ = "0.1.0"
