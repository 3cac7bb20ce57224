"""The JSON and the tables that nodes pass to each other, and the objects that they stand for."""

import base64
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.names import from_spreadsheet_text, spreadsheet_text
from rlverdict.config.models import Experiment
from rlverdict.results.tables import table
from rlverdict.store.fingerprint import from_json, to_json

Json = dict[str, Any]

SearchKey = tuple[str, str | None, int]
"""The agent, the task if it is tuned apart, and which of its searches."""

_NAME_COLUMNS = (
    *("agent", "agent_a", "agent_b", "env", "configuration"),
    *("reason", "metric", "term", "levels", "source"),
)


def experiment_json(experiment: Experiment, at: int | None = None) -> Json:
    """With the folders in which its dotted names are found, and the point to score."""
    return to_json(experiment) | {"code_folders": to_json(experiment.folders), "at": at}


def experiment_from(document: Json) -> Experiment:
    settings = {key: value for key, value in document.items() if key not in ("code_folders", "at")}
    experiment = Experiment.parse(from_json(settings))
    experiment.look_in(tuple(map(Path, document.get("code_folders", ()))))
    return experiment


def arguments_json(arguments: Mapping[str, Any]) -> Json:
    """A search may choose what JSON cannot hold, such as a class, and that is pickled too."""
    readable = to_json(arguments)
    lossy = {k: v for k, v in arguments.items() if repr(from_json(readable[k])) != repr(v)}
    pickled = {"pickled": base64.b64encode(cloudpickle.dumps(lossy)).decode()} if lossy else {}
    return {"chosen": readable, **pickled}


def arguments_from(document: Json) -> dict[str, Any]:
    """A value in `chosen` that was edited by hand wins over its pickle."""
    chosen = document["chosen"]
    exact = pickle.loads(base64.b64decode(document["pickled"])) if "pickled" in document else {}
    return from_json(chosen) | {k: v for k, v in exact.items() if to_json(v) == chosen.get(k)}


def studies_in(documents: Iterable[Json]) -> list[Json]:
    """A tune node gives its agent's study, or `studies` if there are several."""
    return [study for each in documents for study in each.get("studies", [each])]


def search_of(study: Json) -> SearchKey:
    return study["agent"], study.get("env"), study.get("search", 0)


def chosen_in(studies: Iterable[Json]) -> dict[SearchKey, dict[str, Any]]:
    """The arguments of each search that chose any."""
    return {search_of(study): arguments_from(study) for study in studies if "chosen" in study}


def for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    names = [column for column in _NAME_COLUMNS if column in frame]
    return frame.assign(**{column: frame[column].map(spreadsheet_text) for column in names})


def scores_from(frame: pd.DataFrame) -> pd.DataFrame:
    """The table as the catalog loaded it, which may have been edited by hand."""
    if missing := [name for name in ("agent", "env", "run", "score") if name not in frame]:
        raise UserError(f"scores: the column '{missing[0]}' is missing. Put it back.")
    names = {name: frame[name].astype(str).map(from_spreadsheet_text) for name in ("agent", "env")}
    if "search" in frame:  # whole numbers, which an empty cell has made floats
        names["search"] = frame["search"].convert_dtypes()
    try:
        return table("scores", frame.assign(**names, status=frame.get("status", "ok")))
    except (ValueError, TypeError) as error:
        raise UserError(f"scores: run, score and steps hold only numbers ({error}).") from None
