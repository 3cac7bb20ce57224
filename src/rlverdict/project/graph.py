"""The pipelines for one request, and the parameters that their nodes take."""

import importlib
import pkgutil
from typing import Any

from kedro.pipeline import Pipeline

from rlverdict.common.errors import UserError
from rlverdict.config.models import Experiment
from rlverdict.config.offpolicy import OffPolicySpec
from rlverdict.pipelines.analysis.pipeline import importing, judging
from rlverdict.pipelines.check.pipeline import checking, checking_source
from rlverdict.pipelines.documents import experiment_json
from rlverdict.pipelines.evaluation.pipeline import evaluating
from rlverdict.pipelines.offpolicy.pipeline import studying
from rlverdict.pipelines.partial.pipeline import reporting_so_far
from rlverdict.pipelines.reporting.pipeline import reporting
from rlverdict.pipelines.shape import Shape
from rlverdict.pipelines.training.pipeline import fitting, planning, tuning
from rlverdict.project.request import Request
from rlverdict.store.fingerprint import to_json

OURS = (
    *("__default__", "compare", "check", "tune", "fit", "evaluate"),
    *("report", "analyse", "offpolicy"),
)
_STAGES = ("training", "evaluation", "analysis", "reporting", "offpolicy", "check", "partial")


def pipelines_for(request: Request) -> dict[str, Pipeline]:
    experiment, concluding = request.subject, judging() + reporting()
    analyse = importing() + concluding
    if not isinstance(experiment, Experiment):
        return {"__default__": analyse, "analyse": analyse, "check": checking_source()}
    study = studying((experiment.offpolicy or OffPolicySpec()).objectives)
    if experiment.offpolicy is not None:
        return {"__default__": study, "offpolicy": study, "evaluate": study, "check": checking()}
    shape, has_videos = Shape.of(experiment), request.rescoring.gif
    fit = fitting(shape)
    compare = fit + evaluating(shape, True, has_videos) + concluding
    return {
        "__default__": compare,
        "compare": compare,
        "check": checking(),
        "tune": tuning(shape),
        "fit": fit,
        "evaluate": planning(shape) + evaluating(shape, False, has_videos) + concluding,
        "report": reporting_so_far(),
        "analyse": analyse,
        "offpolicy": study,
    }


def parameters_for(request: Request) -> dict[str, Any]:
    subject = request.subject
    if isinstance(subject, Experiment):
        spec = experiment_json(subject, request.rescoring.at)
        return {"spec": spec, "statistics": spec["statistics"], **Shape.of(subject).parameters()}
    spec = to_json(subject) | {"source": to_json(request.source)}
    return {"spec": spec, "statistics": spec["statistics"]}


def own_pipelines(package: str) -> dict[str, Pipeline]:
    """What `kedro pipeline create` has made. Kedro's `find_pipelines` would warn about ours."""
    folder = importlib.import_module(f"{package}.pipelines")
    names = [found.name for found in pkgutil.iter_modules(folder.__path__) if found.ispkg]
    names = [name for name in names if package != "rlverdict" or name not in _STAGES]
    if taken := next((name for name in names if name in OURS), None):
        raise UserError(f"{package}.pipelines.{taken} has the name of one of ours. Rename it.")
    modules = {name: importlib.import_module(f"{folder.__name__}.{name}") for name in names}
    return {name: module.create_pipeline() for name, module in modules.items()}
