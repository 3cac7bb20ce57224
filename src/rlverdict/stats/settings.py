"""The `statistics:` block of an experiment: what is declared before the scores are seen."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
    model_validator,
)

from rlverdict.common.errors import Key, SettingError, did_you_mean
from rlverdict.common.model import FrozenModel

SUITE = "suite"
"""The `env` of the rows that combine several environments."""

FEWEST_RUNS = 5
"""With fewer runs than this, no winner is named."""

SETTLED_RUNS = 10
"""With fewer runs than this, a verdict is provisional."""

SETTLED_TASKS = 20
"""With fewer tasks than this, a verdict on new tasks is provisional."""

SMALLEST_P_SHOWN = 1e-15
"""Below this, a p-value says more about the test's assumptions than about the runs."""

MIRRORED = {"better": "worse", "worse": "better", "undecided": "undecided", "withheld": "withheld"}
"""Each verdict about one agent, as the verdict about the other."""

Bounds = tuple[float | None, float | None]


def info_column(key: str, reduce: str) -> str:
    """The column of the evaluations that holds this value of each episode."""
    return f"info.{key}.{reduce}"


class Metric(FrozenModel):
    """A further score, one number for each run. Give one of `steps_to`, `info` and `below`."""

    steps_to: float | dict[str, float] | None = None
    """The training until an evaluation reaches this score. A run that never does counts as the
    last step at which all agents were evaluated."""

    hold: int = Field(1, ge=1)
    """With `steps_to`, how many evaluations in a row must reach the score."""

    info: str | None = Field(None, min_length=1)
    """A key of the environment's `info`, averaged over the final policy's episodes."""

    reduce: Literal["last", "sum", "mean", "max"] = "last"
    """With `info`, how the values of an episode's steps become one."""

    below: float | dict[str, float] | None = None
    """1 for a run whose score is below this, and else 0."""

    floor: float | dict[str, float] | None = None
    """The value of a diverged run. Without one, verdicts on that agent are withheld, except that
    for `steps_to` it never got there."""

    bounds: Bounds | dict[str, Bounds] | None = None
    """With `info`, the lowest and highest possible value."""

    lower_is_better: bool | None = None
    """By default true for `steps_to`, false for `info`, and for `below` true unless scores are
    costs."""

    def is_cost(self, scores_are_costs: bool) -> bool:
        if self.lower_is_better is not None:
            return self.lower_is_better
        return self.steps_to is not None or (self.below is not None and not scores_are_costs)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.steps_to, self.info, self.below)) != 1:
            raise SettingError((), "give exactly one of steps_to, info and below.")
        if self.hold > 1 and self.steps_to is None:
            raise SettingError(("hold",), "belongs to steps_to; remove it.")
        if self.reduce != "last" and self.info is None:
            raise SettingError(("reduce",), "belongs to info; remove it.")
        if self.bounds is not None and self.info is None:
            raise SettingError(("bounds",), "steps_to and below have their own; remove it.")
        _check_order(self.bounds)
        return self


class Reported(FrozenModel):
    """A published mean, with which an agent's runs should agree."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    agent: str
    """Our agent."""

    env: str | None = None
    """Its environment, or `suite`; needed if there are several."""

    mean: float
    """Their mean score."""

    sd: NonNegativeFloat | Literal["ours"] | None = None
    """The standard deviation between their runs. If none was published, `ours` assumes that they
    vary as our runs do."""

    se: float | None = Field(None, ge=0)
    """Their standard error, in place of `sd`."""

    n: int = Field(ge=1)
    """Their number of training runs. It is 1 if their spread is over the episodes of one run."""

    margin: PositiveFloat | None = None
    """The means agree if they are shown to be within ± this."""

    source: str = ""
    """Where the figure was published."""

    @model_validator(mode="after")
    def _one_spread(self) -> Self:
        if self.sd is not None and self.se is not None:
            raise SettingError(("se",), "give either sd or se; remove one.")
        if self.n > 1 and self.sd is None and self.se is None:
            raise SettingError(
                ("sd",), "add the standard deviation between their runs, se, or `sd: ours`."
            )
        return self


class StatisticsSettings(FrozenModel):
    """How scores become verdicts.

    `margin`, `min_gap`, `floor` and `bounds` are amounts of score. Where environments form a
    suite, a single value is on the normalised scale and is converted for each of them; elsewhere
    it is in the environment's own units. A mapping `{env: value}` is always in each environment's
    own units, and for `margin` and `min_gap` may have a normalised entry named `suite`.
    """

    alpha: float = Field(0.05, gt=0, lt=0.5)
    """The chance of any false winner in a family of comparisons; intervals are at 1 - alpha."""

    test: Literal["welch", "permutation", "mann_whitney"] = "welch"
    """`welch` and `permutation` compare means; `mann_whitney` asks which agent tends to win."""

    baseline: str | None = None
    """Compare each agent with this one only. By default every pair is compared."""

    score: Literal["final", "curve_average"] = "final"
    """A run's score: its final policy's mean return, or the average height of its curve."""

    interval: Literal["expanded", "percentile"] = "expanded"
    """`percentile` gives the plain bootstrap intervals of rliable, too narrow with few runs."""

    n_resamples: int = Field(10_000, ge=100, le=1_000_000)
    """Bootstrap resamples, and relabellings in a permutation test."""

    curve_resamples: int = Field(2_000, ge=100, le=100_000)
    """Bootstrap resamples for the bands of a learning curve, and for the intervals of metrics."""

    seed: int = Field(0, ge=0)
    """Fixes the resamples and relabellings. It has no effect on training."""

    margin: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Two agents are equivalent when their 1 - 2 alpha difference interval is within ± this."""

    min_gap: PositiveFloat | dict[str, PositiveFloat] | None = None
    """The smallest gap that matters; an undecided verdict says how many seeds it needs."""

    floor: float | dict[str, float] | None = None
    """The score of a diverged run. Without one, verdicts on that agent are withheld."""

    bounds: Bounds | dict[str, Bounds] | None = None
    """The lowest and highest possible score, either may be null; intervals are clipped to them.
    With both, a winner can be certified for any distribution of scores."""

    lower_is_better: bool = False
    """Scores are costs. Tables keep their units, and normalised scores become 1 at `low`."""

    optimality_target: float = 1.0
    """The normalised score from which the optimality gap is measured."""

    tolerance_share: float = Field(0.8, gt=0, lt=1)
    """The share of single runs that a tolerance interval should hold."""

    shared_runs: bool = False
    """One trained policy was scored on every environment, so its runs are resampled whole."""

    paired: bool = False
    """Run k of every agent shares its data, so tests work on the differences within each run."""

    batch_size: int = Field(5, ge=2)
    """With `n_fit: auto`, the runs added for an agent before each look."""

    looks: int = Field(5, ge=1)
    """With `n_fit: auto`, the most looks taken; pairs still open after the last are undecided."""

    metrics: dict[str, Metric] = {}
    """Further scores by name, with one correction for all of them."""

    tail_share: float | None = Field(None, gt=0, le=1)
    """Also report the mean of this share of the worst runs (CVaR)."""

    reported: tuple[Reported, ...] = ()
    """Published means to check the agents against."""

    @property
    def info_values(self) -> tuple[tuple[str, str], ...]:
        """The key of `info` and its `reduce`, for each value that evaluation must record."""
        return tuple(sorted({(m.info, m.reduce) for m in self.metrics.values() if m.info}))

    @property
    def columns(self) -> tuple[str, ...]:
        """The optional columns of a table of results that the statistics would use."""
        named = (name for pair in self.info_values for name in (info_column(*pair), pair[0]))
        return tuple(dict.fromkeys(["search", *named]))

    @field_validator("reported", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, Mapping) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.batch_size * self.looks < FEWEST_RUNS:
            raise SettingError(
                ("looks",),
                f"batch_size × looks must be at least {FEWEST_RUNS}, the fewest runs that can "
                "name a winner. Raise either.",
            )
        if self.paired and self.test == "mann_whitney":
            raise SettingError(("test",), "is for unpaired runs; use welch or permutation.")
        _check_order(self.bounds)
        return self

    def check_names(self, agents: Collection[str], envs: Collection[str]) -> None:
        """Refuse an agent or an environment that is not among these."""
        if self.baseline is not None:
            _check_name(("baseline",), "agent", self.baseline, agents)
        for key, declared in self._amounts():
            known = [*envs, SUITE] if key in (("margin",), ("min_gap",)) else envs
            for env in declared if isinstance(declared, Mapping) else ():
                _check_name((*key, env), "environment", env, known)
        for index, figure in enumerate(self.reported):
            key = "reported", index
            _check_name((*key, "agent"), "agent", figure.agent, agents)
            if figure.env is not None:
                known = [*envs, *[SUITE] * (len(envs) > 1)]
                _check_name((*key, "env"), "environment", figure.env, known)
            elif len(envs) > 1:
                raise SettingError(key, "there are several environments; add its env.")

    def _amounts(self) -> Iterator[tuple[Key, Any]]:
        """The settings that may have a value for each environment."""
        for key in ("margin", "min_gap", "floor", "bounds"):
            yield (key,), getattr(self, key)
        for name, metric in self.metrics.items():
            for key in ("steps_to", "below", "floor", "bounds"):
                yield ("metrics", name, key), getattr(metric, key)


def _check_name(key: Key, kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise SettingError(key, f"there is no {kind} '{name}'. {did_you_mean(name, known)}".strip())


def _check_order(declared: Bounds | dict[str, Bounds] | None) -> None:
    for env, bounds in (declared if isinstance(declared, dict) else {None: declared}).items():
        low, high = bounds or (None, None)
        if low is not None and high is not None and low >= high:
            key = ("bounds",) if env is None else ("bounds", env)
            raise SettingError(key, "write [lowest, highest], with the lowest score first.")
