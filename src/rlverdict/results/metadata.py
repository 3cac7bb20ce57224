"""The recorded facts of a result: the content of `result.json`, and all a report may claim."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from rlverdict.common.errors import UserError
from rlverdict.common.wording import clipped

FORMAT_VERSION = 1


class Record(BaseModel):
    """Stored data. Keys that a later release adds within the same format are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")


class Failure(Record):
    status: Literal["failed", "diverged"]
    message: Annotated[str, AfterValidator(partial(clipped, most=2_000))]
    seed: int
    step: int
    traceback: Annotated[str, AfterValidator(partial(clipped, most=8_000))] = ""


class FailedRun(Failure):
    agent: str
    env: str
    run: int


class GridPolicy(Record):
    """Run 0's policy at the start of an episode, on an environment that is a grid."""

    actions: list[list[str | None]]
    """[row][column]: left, right, up or down; None on walls and terminal cells."""
    values: list[list[float | None]]
    """[row][column]: the policy's exact return from that cell; None on walls."""


class GroupMetadata(Record):
    """One agent on one environment."""

    agent: str
    env: str
    settings: dict[str, Any] = {}
    """The hyperparameters in force, defaults included."""
    policy_kwargs: dict[str, Any] = {}
    seconds: float | None = None
    """Time spent training, summed over the runs."""
    clock: dict[str, list[tuple[float, float]]] = {}
    """By `steps` or `episodes`: some amounts, each with a run's mean seconds to get there."""
    eval_horizon: int | None = None
    exact_score: bool = False
    """Scores are exact expected returns rather than means of sampled episodes."""
    optimal_return: float | None = None
    """The best expected return of a training episode on a finite MDP: the base of regret."""
    inexact_resumes: int = 0
    """Runs that resumed from an episode boundary because the environment could not be saved."""
    stopped_early: int = 0
    grid_policy: GridPolicy | None = None
    budget: dict[str, int] | None = None
    """Only if it differs between this agent's environments."""
    wrappers: list[str] | None = None
    """Those of training, innermost first; None if they are not known."""
    training_only: list[str] = []
    """Those of the wrappers that no score or curve sees."""
    logged_score: str | None = None
    """For a script, what its log says that the score is."""
    train_env: str | None = None
    eval_env: str | None = None
    """These two only where the agent has an environment of its own."""


class Effort(Record):
    runs: int
    steps: int | None
    seconds: float | None


class AgentMetadata(Record):
    name: str
    agent_class: str | None = None
    budget: dict[str, int] | None = None
    """{steps: n} or {episodes: n}; None for a planner or a published result."""
    source: str | None = None
    """Where a result that was made elsewhere was read from."""
    sweep: str | None = None
    """The agent whose `grid:` this one is a combination of."""
    sweep_values: dict[str, Any] = {}
    effort: Effort | None = None
    """All of its training, where the rows of the scores do not add up to that."""
    compile_seconds: float | None = None
    """Over all its runs, and not part of their `seconds`. None unless each timed it apart."""
    labelled: bool = True
    """False if its source did not name its runs, so that their numbers may follow their scores."""


class EnvMetadata(Record):
    name: str
    train_env: str | None = None
    eval_env: str | None = None
    """Only if it differs from `train_env`."""
    normalise: tuple[float, float] | None = None
    """The declared (low, high)."""
    trained_on: str | None = None
    """For an entry of `eval_envs`, the task whose runs it scores."""


class TrialMetadata(Record):
    number: int
    state: Literal["complete", "pruned", "failed"]
    score: float | None
    """The last score that it reported."""
    parameters: dict[str, Any]
    confirmed_score: float | None = None
    """For a finalist, its mean on the further seeds."""
    error: str | None = None


class TuningMetadata(Record):
    agent: str
    search: int = 0
    """Which of `tuning.searches` this is."""
    env: str | None = None
    """The one task that it tuned for, under `tuning.per_env`."""
    study: str = ""
    """The study's journal, relative to the store."""
    sampler: str
    pruner: str
    n_fit: int
    """Seeds per trial."""
    n_confirm: int
    """Further seeds for each finalist."""
    steps: int
    """Environment steps spent on all trials and finalists."""
    seconds: float
    trials: list[TrialMetadata]
    importances: dict[str, float]
    chosen_trial: int
    chosen: dict[str, Any]
    tuning_score: float
    """The chosen trial's score in the search, which selection biases upwards."""
    normalised: bool = False
    """Scores are means of normalised scores over a suite."""
    custom_score: str | None = None


class Withheld(Record):
    """A reason to name no winner that the scores themselves do not show."""

    env: str
    agents: list[str]
    """Two for that pair; one for every pair that it is in."""
    reason: str
    """Whole sentences, which name the cure."""

    @property
    def plain(self) -> tuple[str, list[str], str]:
        """As the statistics take it."""
        return self.env, self.agents, self.reason


class RunCounts(Record):
    trained: int = 0
    reused: int = 0
    failed: int = 0


class ResultMetadata(Record):
    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    created: str = ""
    digest: str = ""
    """Changes exactly when the result does."""
    scores_digest: str = ""
    """Of the scores as they were made, which shows when the table was edited afterwards."""
    experiment: dict[str, Any] = {}
    """The resolved experiment; empty for results made elsewhere."""
    seed: int | None = None
    n_sim: int | None = None
    score: Literal["final", "curve_average"] = "final"
    scored_at: int | None = None
    """The point in the budget whose policies were scored, if they are not the final ones."""
    normalised: bool = False
    """The scores were already comparable across environments when they were read."""
    versions: dict[str, str] = {}
    git_commit: str | None = None
    runs: RunCounts = RunCounts()
    agents: list[AgentMetadata] = []
    """In the experiment's order, which fixes each agent's colour."""
    envs: list[EnvMetadata] = []
    cells: list[GroupMetadata] = []
    failures: list[FailedRun] = []
    withheld: list[Withheld] = []
    tuning: list[TuningMetadata] = []
    notes: list[str] = []
    """Sentences that the reader must see beside the verdict."""
    partial: str = ""
    """For a report of a study that is not over, how many of its runs it has."""
    protocol: str = ""
    """How the runs were made, where they were not each trained on streams of their own."""
    run_folders: list[str] = []
    """The stored runs that this result uses, relative to the store."""
    imported_scores: dict[str, dict[str, list[str]]] = {}
    """By agent and environment, those of runs made elsewhere, which a later look knows them by."""

    @property
    def references(self) -> dict[str, tuple[float, float]]:
        return {env.name: env.normalise for env in self.envs if env.normalise}


def refuse_newer_format(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} is in format {version}, and this rlverdict reads up to format "
            f"{FORMAT_VERSION}. Upgrade rlverdict, or choose another folder."
        )
