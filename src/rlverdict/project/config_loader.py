"""Kedro's config loader, which also reads the experiment and supplies our catalog entries."""

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from kedro.config import MissingConfigException, OmegaConfigLoader
from omegaconf.errors import OmegaConfBaseException

from rlverdict.common.errors import UserError
from rlverdict.common.installation import shipped_conf
from rlverdict.project.request import Request, is_foreign, read_request

# Projects of release 1 hold a copy of the catalog, with Kedro's own types.
_SAME_BUT_FOR_PREVIEWS = {
    "RoundedCSVDataset": "pandas.CSVDataset",
    "SourceTextDataset": "text.TextDataset",
    "ReportDataset": "text.TextDataset",
}


class ExperimentConfigLoader(OmegaConfigLoader):
    """Gives the catalog two globals: `output_dir`, and the experiment's `folder` name."""

    project_path = Path()

    @cached_property
    def request(self) -> Request:
        envs = dict.fromkeys((self.env or self.default_run_env, self.base_env))
        folders = [Path(self.conf_source, env, "experiments") for env in envs]
        try:
            parameters = self["parameters"]
            users = self._users_keys(parameters)
        except MissingConfigException as error:
            raise UserError(f"{error}. Check --env and --conf-source.") from None
        except (OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(f"--params or parameters.yml: {error}") from None
        ours = {key: value for key, value in parameters.items() if key not in users}
        return read_request(ours, folders, self.project_path)

    def __getitem__(self, key: str) -> dict[str, Any]:
        if key != "catalog":
            return super().__getitem__(key)
        place = {
            "output_dir": self.request.options.output_dir.as_posix(),
            "folder": self.request.result_folder.path.name,
        }
        self["globals"], self._globals_oc = self._globals | place, None
        own = {}
        with suppress(MissingConfigException):
            own = super().__getitem__("catalog")
        if _is_as_in_release_1(own.get("result")):
            del own["result"]
        shipped = _shipped_catalog(place)
        for name in own.keys() & shipped.keys():
            ours = shipped[name]["type"]
            if own[name].get("type") == _SAME_BUT_FOR_PREVIEWS.get(ours.rpartition(".")[2], ours):
                own[name] = own[name] | {"type": ours}
        return shipped | own

    def _users_keys(self, parameters: Mapping[str, Any]) -> set[str]:
        """The parameters of users' own nodes: declared in a file, and like none of ours."""
        foreign = {key for key in parameters if is_foreign(key, "source" in parameters)}
        if foreign & self.runtime_params.keys():
            files_alone = copy.copy(self)  # a new loader would take over OmegaConf's resolvers
            files_alone.runtime_params = {}
            return foreign & files_alone["parameters"].keys()
        return foreign


def _shipped_catalog(place: Mapping[str, str]) -> dict[str, Any]:
    """Without OmegaConf, which would add a tenth of a second to every command."""
    entries = yaml.safe_load((shipped_conf() / "base" / "catalog.yml").read_bytes())
    for entry in entries.values():
        for key in entry.keys() & {"path", "filepath"}:
            entry[key] = re.sub(r"\$\{globals:(\w+)}", lambda found: place[found[1]], entry[key])
    return {name: entry for name, entry in entries.items() if not name.startswith("_")}


def _is_as_in_release_1(result: Any) -> bool:
    """Its projects hold a copy of the catalog, in which `result` lived in memory."""
    metadata = {"kedro-viz": {"layer": "results"}}
    return result == {"type": "MemoryDataset", "copy_mode": "assign", "metadata": metadata}
