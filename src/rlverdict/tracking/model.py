"""A run's final policy as an MLflow model.

Logged models name this module as their loader, so it must keep its name.
"""

import json
import platform
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlverdict.agents.base import Agent
from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.jobs.job import RECIPE_PICKLE
from rlverdict.engine.jobs.rollouts import policy_of
from rlverdict.results.provenance import versions
from rlverdict.store.fingerprint import from_json
from rlverdict.store.records import MANIFEST, Manifest, write_record

ARTIFACT_PATH = "policy"
_DATA, _ACTING = "run", "acting.json"


def save_model(
    target: Path, folder: Path, manifest: Manifest, run_id: str, acting: Mapping[str, Any]
) -> dict[str, Any]:
    """Write the model of the run in `folder`, and return its MLmodel. `mlflow.pyfunc.save_model`
    would start a process for each run, to find its requirements."""
    last = manifest.policies[-1]
    kept = {k: v for k, v in manifest.checksums.items() if k in (*last.files, RECIPE_PICKLE)}
    (target / _DATA / "policies").mkdir(parents=True)
    for name in kept:
        shutil.copyfile(folder / name, target / _DATA / name)
    reduced = manifest.model_copy(update={"policies": [last], "checksums": kept})
    write_record(target / _DATA / MANIFEST, reduced)
    python = platform.python_version()
    flavour = {"loader_module": __name__, "data": _DATA, "python_version": python}
    model = {
        "run_id": run_id,
        "artifact_path": ARTIFACT_PATH,
        "utc_time_created": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}",
        "flavors": {"python_function": flavour},
    }
    # JSON is YAML too.
    (target / "MLmodel").write_text(json.dumps(model, indent=2), encoding="ascii")
    (target / _DATA / _ACTING).write_text(json.dumps(acting), encoding="ascii")
    (target / "requirements.txt").write_text(
        f"rlverdict=={versions()['rlverdict']}\n", encoding="ascii"
    )
    return model


class _Policy:
    def __init__(self, agent: Agent, policy_kwargs: Mapping[str, Any]) -> None:
        self._agent, self._act = agent, policy_of(agent, policy_kwargs)

    def predict(self, observations: Any, params: Any = None) -> np.ndarray:
        """An action for each observation, as at the start of an episode."""
        if isinstance(observations, pd.DataFrame):
            shape = self._agent.env.observation_space.shape or ()
            observations = observations.to_numpy().reshape(len(observations), *shape)
        return np.array([self._act(observation, 0, None) for observation in observations])

    def get_raw_model(self) -> Agent:
        return self._agent


def _load_pyfunc(path: str) -> _Policy:
    """What `mlflow.pyfunc.load_model` calls."""
    acting = json.loads(Path(path, _ACTING).read_bytes())
    agent = FittedAgents([Path(path)], list(map(Path, acting["code_folders"])))[0]
    return _Policy(agent, from_json(acting["policy_kwargs"]))
