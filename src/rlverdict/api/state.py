"""What an `AgentStats` has done, and what it knows beyond its arguments."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlverdict.config.environment import Component
from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.tabulate import Finished
from rlverdict.store.runs import Run


@dataclass
class State:
    """The fields are saved; the writers and the loaded agents are not."""

    store: Path
    names_files_from: Path
    identifier: str
    spent: int = 0
    spent_on: str | None = None
    """The settings that `spent` belongs to, where they are known."""
    run_folders: list[Path] = field(default_factory=list)
    study: Path | None = None
    n_trials: int = 0
    """The file may hold more, from another search that went further."""
    last_tuning: dict[str, Any] | None = None
    """The `tuning`, `search` and `init_kwargs` of that study."""
    best_hyperparams: dict[str, Any] | None = None
    more_keys: dict[str, Any] = field(default_factory=dict)
    """Further keys of the experiment that it was read from."""
    code_folders: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        self.writers: dict[int, Component] = {}
        self._agents = FittedAgents([])
        self.is_loaded = False
        """Its runs were fitted elsewhere, so only `fit` may train."""

    @property
    def agents(self) -> FittedAgents | None:
        if self._agents.run_folders != self.run_folders:
            self._agents = FittedAgents(self.run_folders, self.code_folders)
        return self._agents or None

    def spent_under(self, run: Run) -> int:
        """What was spent under other settings or inputs does not count."""
        return self.spent if self.spent_on in (None, _settings_key(run)) else 0

    def adopt(self, finished: Finished) -> None:
        self.run_folders = [outcome.stored.path for _, outcome in finished if outcome.stored]
        if len(self.run_folders) == len(finished):  # else the same call must ask for the same runs
            run = finished[0][0]
            self.spent, self.spent_on = run.until, _settings_key(run)


def _settings_key(first_run: Run) -> str:
    return f"{first_run.base_folder} {first_run.group.budget}"
