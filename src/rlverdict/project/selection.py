"""Refuses a pipeline or a selection of nodes that does not fit the request."""

from collections.abc import Mapping
from typing import Any

from kedro.framework.project import pipelines
from kedro.pipeline import Pipeline

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.project.command import Invocation


def chosen_pipeline(names: list[str], invocation: Invocation) -> str:
    """The one pipeline that is asked for."""
    request = invocation.request
    if len(names) > 1:
        raise UserError("run one pipeline at a time; each includes the stages before it.")
    is_offpolicy = request.offpolicy is not None
    default = "analyse" if request.source else "offpolicy" if is_offpolicy else "compare"
    name = names[0].replace("__default__", default)
    if is_offpolicy and name not in ("offpolicy", "evaluate", "check"):
        raise UserError("this experiment has an `offpolicy:` block: use --pipeline=offpolicy.")
    if is_offpolicy and (request.rescoring.at or request.rescoring.gif):
        raise UserError("an off-policy study takes neither `at` nor `gif`.")
    if request.source is not None and name != "analyse":
        raise UserError("`source` belongs to the analyse pipeline: use --pipeline=analyse.")
    if name not in pipelines:
        hint = did_you_mean(name, set(pipelines) - {"__default__"})
        raise UserError(f"there is no pipeline '{name}'. {hint}")
    if name == "offpolicy" and not is_offpolicy:
        raise UserError(
            "this experiment is for --pipeline=compare. For an off-policy study, add "
            "`offpolicy: {behaviour: uniform}`, or try --params experiment=puddle_world."
        )
    if name == "analyse" and request.source is None:
        raise UserError("analyse needs a table or a folder of logs: --params source=PATH.")
    if name != "evaluate" and request.rescoring.at is not None:
        raise UserError("`at` belongs to the evaluate pipeline: use --pipeline=evaluate.")
    if name not in ("evaluate", "compare") and request.rescoring.gif:
        raise UserError("`gif` belongs to the evaluate and compare pipelines.")
    if name == "evaluate" and request.retrain:
        raise UserError("evaluate trains nothing: use `retrain` with the fit or compare pipeline.")
    if name == "tune" and not invocation.experiment.tunable_agents:
        raise UserError("the experiment tunes nothing. Add a `tuning:` block or a `search:`.")
    return name


def check_selection(pipeline: Pipeline, options: Mapping[str, Any]) -> None:
    nodes, datasets = [node.name for node in pipeline.nodes], pipeline.datasets()
    known = {
        **dict.fromkeys(("node_names", "from_nodes", "to_nodes"), ("node", nodes)),
        **dict.fromkeys(("from_inputs", "to_outputs"), ("dataset", list(datasets))),
        "tags": ("tag", [tag for node in pipeline.nodes for tag in node.tags]),
        "namespaces": ("namespace", []),
    }
    for option, (kind, names) in known.items():
        for name in (name for name in options.get(option) or () if name not in names):
            raise UserError(f"there is no {kind} '{name}'. {did_you_mean(name, names)}".strip())
    try:
        pipeline.filter(**{key: options.get(key) for key in known if key != "namespaces"})
    except ValueError:
        raise UserError("no node meets all of these conditions; leave one out.") from None
