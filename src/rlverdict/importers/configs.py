"""The file beside a run's log that holds its settings."""

import json
import re
from dataclasses import replace
from pathlib import Path

import yaml

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import files
from rlverdict.importers.columns import IDENTITY, best_column, joined_names
from rlverdict.importers.grid import as_name
from rlverdict.importers.json_tables import flat
from rlverdict.importers.notes import Notes
from rlverdict.importers.paths import PathNames, name_run
from rlverdict.importers.vocabulary import role_of


def with_config(
    folder: Path, names: PathNames, source: Source, notes: Notes
) -> tuple[PathNames, Source]:
    """The names, completed by the run's config, and the settings that remain for its log."""
    if source.run_config is None:
        return names, source
    if not (path := folder / source.run_config).is_file():
        raise UserError(f"run_config: there is no {path}. Give its path from each log's folder.")
    with files.as_damage(path, "JSON or YAML mapping"):
        text = files.read_text(path, source.encoding, notes)
        # This loader builds only text, lists and mappings, whatever the tags say.
        content = json.loads(text) if path.suffix == ".json" else yaml.load(text, yaml.BaseLoader)
        config = {k: re.sub(r" at 0x\w+", "", as_name(v)) for k, v in flat(content).items()}
    # Keys that `columns` names overrule the path. Others only fill in what it leaves out.
    usual, said = {}, dict(source.columns)
    for role in ("agent", "env"):
        if role not in said and (keys := [key for key in config if role_of(key) == role]):
            usual[role] = config[best_column(path, role, keys)]
    names = replace(names, usual=usual, config=config, names_a_run=True)
    known = dict(zip(IDENTITY, name_run(names, source), strict=False)) | config
    stated = {r: joined_names(path, r, said.pop(r), known) for r in ("agent", "env") if r in said}
    said.pop("run", None)
    return replace(names, **stated), source.model_copy(update={"columns": said})
