"""Which MLflow store an `output_dir` is mirrored to, and where its pages are."""

import os
from urllib.parse import urlsplit

LOCAL_UI = "http://127.0.0.1:5000"


def chosen_uri() -> str:
    """Empty for the folder's own database."""
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def server_address() -> str | None:
    """Without its password. None for a database, which `rlverdict mlflow` serves."""
    address = urlsplit(chosen_uri())
    if address.scheme not in ("http", "https"):
        return None
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl().rstrip("/")


def link_to(experiment_id: str) -> str:
    # Without the query, the UI opens on an empty page of GenAI traces.
    page = f"experiments/{experiment_id}/runs?workflowType=machine_learning"
    return f"{server_address() or LOCAL_UI}/#/{page}"
