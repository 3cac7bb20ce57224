"""What the graph needs to know of an experiment.

Names are flat, since kedro-viz hides the nodes of a namespace until it is expanded.
"""

from dataclasses import dataclass
from typing import Any

from rlverdict.common.names import labels
from rlverdict.config.models import Experiment

TABLES = ["scores", "episodes", "evaluations", "scalars"]


@dataclass(frozen=True)
class Shape:
    groups: dict[str, dict[str, str]]
    """An entry of `agents:` and an environment, by the `<env>__<agent>` that ends their nodes."""
    tuned: dict[str, str]
    """The agents that are tuned, by the end of their node's name."""
    is_sequential: bool

    @classmethod
    def of(cls, experiment: Experiment) -> "Shape":
        agents, envs = labels(experiment.agents), labels(experiment.tasks)
        return cls(
            {f"{envs[e]}__{agents[a]}": {"agent": a, "env": e} for a in agents for e in envs},
            {agents[agent]: agent for agent in experiment.tunable_agents},
            experiment.n_fit == "auto",
        )

    def parameters(self) -> dict[str, Any]:
        return {"fit": self.groups, "tune": {k: {"agent": a} for k, a in self.tuned.items()}}
