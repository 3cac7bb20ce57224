"""The pipelines of one experiment.

Names are flat, since kedro-viz hides the nodes of a namespace until it is expanded.
"""

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any

from kedro.pipeline import Node, Pipeline

from rlverdict.common.names import labels
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.pipelines import nodes, offpolicy
from rlverdict.project.command import Group, Invocation

_RESULT = ["result", "scores", "episodes", "evaluations", "scalars"]
_WRITTEN = ["report", "latex_table", "markdown_table", "result_record"]


class Graph:
    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self._groups: dict[str, Group] = {}

    def pipelines(self) -> dict[str, Pipeline]:
        analyse = Pipeline([self._node(nodes.read_source, [], _RESULT), *self._reporting()])
        if self.invocation.request.source is not None:
            return {"__default__": analyse, "analyse": analyse}
        experiment = self.invocation.experiment
        study = self._offpolicy(experiment.offpolicy or OffPolicySpec())
        if experiment.offpolicy is not None:
            check = Pipeline([self._node(offpolicy.check, [], "rehearsals")])
            return {"__default__": study, "offpolicy": study, "evaluate": study, "check": check}
        agents, envs = labels(experiment.agents), labels(experiment.tasks)
        self._groups = {f"{envs[e]}__{agents[a]}": (a, e) for a in agents for e in envs}
        tuned = {agent: f"tuned_{agents[agent]}" for agent in experiment.tunable_agents}
        tuning = [self._node(nodes.read_experiment, [], "experiment")] + [
            self._node(nodes.tune, ["experiment"], output, agent, label=agents[agent])
            for agent, output in tuned.items()
        ]
        planning = [*tuning, self._node(nodes.plan_runs, ["experiment", *tuned.values()], "plan")]
        # So that `--tags ppo` and `--tags fit` bring along what their nodes need.
        planning = [node.tag(["fit", *agents.values(), *envs.values()]) for node in planning]
        scores = [f"scores_{label}" for label in self._groups]
        concluding = [self._node(nodes.gather, scores, _RESULT), *self._reporting()]
        fitting = planning + self._for_each_group(nodes.fit, "plan", "fitted_{}")
        evaluating = self._for_each_group(nodes.evaluate, "fitted_{}", "scores_{}")
        # `evaluate` finds the stored runs by their keys, so it needs no fit node's output.
        rescoring = planning + self._for_each_group(nodes.evaluate, "plan", "scores_{}")
        if self.invocation.request.rescoring.gif:
            concluding.append(self._node(nodes.record_videos, ["result"], "videos"))
        compare = Pipeline(fitting + evaluating + concluding)
        return {
            "__default__": compare,
            "compare": compare,
            "check": Pipeline([self._node(nodes.check, [], "rehearsals")]),
            "tune": Pipeline(tuning),
            "fit": Pipeline(fitting),
            "evaluate": Pipeline(rescoring + concluding),
            "analyse": analyse,
            "offpolicy": study,
        }

    def groups_of(self, pipeline: Pipeline, stage: str) -> list[Group]:
        """The groups whose `fit` or `evaluate` node is in `pipeline`, in the order they run."""
        names: Iterable[str] = (node.name for node in pipeline.nodes)
        own = (name.removeprefix(f"{stage}_") for name in names if name.startswith(f"{stage}_"))
        return [self._groups[label] for label in own if label in self._groups]

    def _for_each_group(self, function: Callable[..., Any], source: str, target: str) -> list[Node]:
        return [
            self._node(function, [source.format(label)], target.format(label), group, label=label)
            for label, group in self._groups.items()
        ]

    def _offpolicy(self, spec: OffPolicySpec) -> Pipeline:
        node, needs = self._node, {"episodic": [], "excursions": ["excursion_starts"]}
        performances = {name: f"{name}_performance" for name in spec.objectives}
        stages = [
            node(nodes.read_experiment, [], "experiment"),
            node(offpolicy.record_experience, ["experiment"], "experience"),
            node(offpolicy.learn, ["experience"], "policies"),
            *(
                node(offpolicy.evaluate, ["policies", *needs[name]], output, name, label=name)
                for name, output in performances.items()
            ),
            node(offpolicy.choose, list(performances.values()), _RESULT),
            node(offpolicy.compute_statistics, ["result"], ["analysis", "summary", "pairs"]),
            node(offpolicy.draw_figures, ["result", "analysis"], ["charts", "figures"]),
            node(offpolicy.write_report, ["result", "analysis", "charts"], _WRITTEN),
        ]
        if "excursions" in spec.objectives:
            starts = node(offpolicy.record_excursion_starts, ["experiment"], "excursion_starts")
            stages.append(starts)
        return Pipeline(stages)

    def _reporting(self) -> list[Node]:
        return [
            self._node(nodes.compute_statistics, ["result"], ["analysis", "summary", "pairs"]),
            Node(
                nodes.draw_figures,
                ["result", "analysis"],
                ["charts", "figures"],
                name="draw_figures",
            ),
            self._node(nodes.write_report, ["result", "analysis", "charts"], _WRITTEN),
        ]

    def _node(
        self,
        function: Callable[..., Any],
        inputs: list[str],
        outputs: str | list[str],
        *bound: Any,
        label: str = "",
    ) -> Node:
        stage = function.__name__
        call = update_wrapper(partial(function, self.invocation, *bound), function)
        del call.__wrapped__  # or Kedro would count the bound arguments as inputs
        name = f"{stage}_{label}" if label else stage
        tags = [stage, *label.split("__")] if label else []
        return Node(call, inputs or None, outputs, name=name, tags=tags)
