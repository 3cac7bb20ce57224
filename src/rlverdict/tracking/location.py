"""Which MLflow store an `output_dir` is mirrored to, and where its pages are."""

import os
from urllib.parse import urlsplit

LOCAL_UI = "http://127.0.0.1:5000"
LATEST_PAGE = "rlverdict.latest"
"""A tag of an experiment: the page of its latest result."""


def chosen_uri() -> str:
    """Empty for the folder's own database."""
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def chosen_experiment() -> tuple[str, str]:
    """The id and the name that the user has asked for, each empty by default."""
    return os.environ.get("MLFLOW_EXPERIMENT_ID", ""), os.environ.get("MLFLOW_EXPERIMENT_NAME", "")


def server_address() -> str | None:
    """Without its password. None for a database, which `rlverdict mlflow` serves."""
    address = urlsplit(chosen_uri())
    if address.scheme not in ("http", "https"):
        return None
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl().rstrip("/")


def runs_page(experiment_id: str, view: str | None = None) -> str:
    """With a saved view, or else sorted by score, which lists children beside their parents."""
    # Without the workflow's type, it opens on an empty page of GenAI traces.
    page = f"experiments/{experiment_id}/runs?workflowType=machine_learning"
    return f"{page}&viewStateShareKey={view}" if view else f"{page}&orderByKey=metrics.%60score%60"


def link_to(page: str) -> str:
    return f"{server_address() or LOCAL_UI}/#/{page}"
