"""The arguments of an `AgentStats`, and their defaults."""

import uuid
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from rlverdict.api.seeding import default_seed
from rlverdict.api.state import State
from rlverdict.common.names import slug
from rlverdict.config.document import KWARG_GROUPS
from rlverdict.config.environment import short_name


@dataclass(eq=False, repr=False)
class Arguments:
    """Users may assign to these at any time, so each call reads them afresh.

    A new `output_dir` applies to what is saved from then on; the runs stay where they are.
    """

    agent_class: Any
    train_env: Any
    eval_env: Any = None
    eval_horizon: int | None = None
    init_kwargs: Any = None
    fit_kwargs: Any = None
    policy_kwargs: Any = None
    agent_name: Any = None
    n_fit: int = 4
    n_jobs: int = 4
    output_dir: Any = None
    joblib_backend: str = "loky"
    """`dask` starts a cluster on this machine. `threading` runs in this process, one run at a
    time, since threads would change the results."""
    thread_logging_level: str = "INFO"
    """Accepted for rlberry's scripts; `set_writer` decides what a run prints."""
    seed: Any = None
    _: KW_ONLY
    budget: Mapping[str, int] | None = None
    scheduler: str | Path | None = None
    """The address, or the scheduler file, of a Dask cluster that does the runs."""
    n_actors: int = 0
    """Processes that step the environments of each PPO or A2C run."""
    tracking: bool = False
    """Mirror the runs in MLflow."""
    depends_on: Any = ()
    """Files, folders, globs or `$VARIABLE`s that the runs use unseen."""
    ignore_inputs: Any = ()
    """Files, globs or `$VARIABLE`s that the runs read, but whose changes should retrain nothing."""

    def __post_init__(self) -> None:
        for group in KWARG_GROUPS:
            setattr(self, group, dict(getattr(self, group) or {}))
        self.seed = default_seed() if self.seed is None else self.seed
        if self.agent_name is None:
            own = getattr(self.agent_class, "name", None)
            stem = short_name(self.agent_class)
            self.agent_name = own if isinstance(own, str) else stem.removesuffix("Agent") or stem
        identifier = f"{slug(self.agent_name)}-{uuid.uuid4().hex[:8]}"
        given = None if self.output_dir is None else Path(self.output_dir).resolve()
        store = given or Path("data").resolve()
        self.output_dir = given or store / "stats" / identifier
        self._state = State(store, given or Path(), identifier)
