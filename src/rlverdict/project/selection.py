"""Refuses a pipeline or a selection of nodes that does not fit the request."""

from collections.abc import Mapping
from typing import Any

from kedro.framework.project import pipelines
from kedro.pipeline import Pipeline

from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.project.graph import OURS
from rlverdict.project.request import Request

FILTERS = ("node_names", "from_nodes", "to_nodes", "from_inputs", "to_outputs", "tags")


def chosen_pipeline(names: list[str], request: Request) -> str | None:
    """The one of our pipelines that is asked for; None if all are the user's own."""
    for name in (name for name in names if name not in OURS and name not in pipelines):
        hint = did_you_mean(name, set(pipelines) - {"__default__"})
        raise UserError(f"there is no pipeline '{name}'. {hint}")
    ours = [name for name in names if name in OURS]
    if len(ours) > 1:
        raise UserError("run one pipeline at a time; each includes the stages before it.")
    if not ours:
        return None
    is_offpolicy = request.offpolicy is not None
    default = "analyse" if request.source else "offpolicy" if is_offpolicy else "compare"
    name = ours[0].replace("__default__", default)
    if is_offpolicy and name not in ("offpolicy", "evaluate", "check"):
        raise UserError("this experiment has an `offpolicy:` block: use --pipeline=offpolicy.")
    if is_offpolicy and (request.rescoring.at or request.rescoring.gif):
        raise UserError("an off-policy study takes neither `at` nor `gif`.")
    if request.source is not None and name not in ("analyse", "check"):
        raise UserError("`source` belongs to the analyse pipeline: use --pipeline=analyse.")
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
    if name in ("evaluate", "report") and request.retrain:
        raise UserError(f"{name} trains nothing: use `retrain` with the fit or compare pipeline.")
    if name == "tune" and not getattr(request.subject, "tunable_agents", ()):
        raise UserError("the experiment tunes nothing. Add a `tuning:` block or a `search:`.")
    return name


def chosen_nodes(pipeline: Pipeline, options: Mapping[str, Any]) -> Pipeline:
    nodes, datasets = [node.name for node in pipeline.nodes], pipeline.datasets()
    known = {
        **dict.fromkeys(("node_names", "from_nodes", "to_nodes"), ("node", nodes)),
        **dict.fromkeys(("from_inputs", "to_outputs"), ("dataset", list(datasets))),
        "tags": ("tag", [tag for node in pipeline.nodes for tag in node.tags]),
        "namespaces": (
            "namespace",
            [p for node in pipeline.nodes for p in node.namespace_prefixes],
        ),
    }
    for option, (kind, names) in known.items():
        for name in (name for name in options.get(option) or () if name not in names):
            raise UserError(f"there is no {kind} '{name}'. {did_you_mean(name, names)}".strip())
    try:
        filters = {key: options.get(key) or None for key in FILTERS}
        return pipeline.filter(**filters, node_namespaces=options.get("namespaces") or None)
    except ValueError:
        if not pipeline.nodes:
            raise UserError("this pipeline has no nodes yet. Add one to its pipeline.py.") from None
        raise UserError("no node meets all of these conditions; leave one out.") from None
