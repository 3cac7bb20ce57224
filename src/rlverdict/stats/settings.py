"""The `statistics:` block of an experiment: what is declared before the scores are seen."""

from collections.abc import Collection, Mapping
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.model import FrozenModel

SUITE = "suite"
"""The `env` of the rows that combine several environments."""

FEWEST_RUNS = 5
"""With fewer runs than this, no winner is named."""

SETTLED_RUNS = 10
"""With fewer runs than this, a verdict is provisional."""

SMALLEST_P_SHOWN = 1e-15
"""Below this, a p-value says more about the test's assumptions than about the runs."""

MIRRORED = {"better": "worse", "worse": "better", "undecided": "undecided", "withheld": "withheld"}
"""Each verdict about one agent, as the verdict about the other."""

Bounds = tuple[float | None, float | None]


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
    """Bootstrap resamples for the bands of a learning curve."""

    seed: int = Field(0, ge=0)
    """Fixes the resamples and relabellings. It has no effect on training."""

    margin: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Two agents are equivalent when their 1 - 2 alpha difference interval is within ± this."""

    min_gap: PositiveFloat | dict[str, PositiveFloat] | None = None
    """The smallest gap that matters; an undecided verdict says how many seeds it needs."""

    floor: float | dict[str, float] | None = None
    """The score of a diverged run. Without one, verdicts on that agent are withheld."""

    bounds: Bounds | dict[str, Bounds] | None = None
    """The lowest and highest possible score, either may be null; intervals are clipped to them."""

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
        by_env = self.bounds if isinstance(self.bounds, dict) else {None: self.bounds}
        for env, bounds in by_env.items():
            low, high = bounds or (None, None)
            if low is not None and high is not None and low >= high:
                key = ("bounds",) if env is None else ("bounds", env)
                raise SettingError(key, "write [lowest, highest], with the lowest score first.")
        return self

    def check_names(self, agents: Collection[str], envs: Collection[str]) -> None:
        """Refuse a baseline or an environment that is not among these."""
        if self.baseline is not None and self.baseline not in agents:
            hint = did_you_mean(self.baseline, agents)
            raise SettingError(
                ("baseline",), f"there is no agent '{self.baseline}'. {hint}".strip()
            )
        for key in ("margin", "min_gap", "floor", "bounds"):
            declared = getattr(self, key)
            known = [*envs, SUITE] if key in ("margin", "min_gap") else list(envs)
            for env in declared if isinstance(declared, Mapping) else ():
                if env not in known:
                    problem = f"there is no environment '{env}'. {did_you_mean(env, known)}"
                    raise SettingError((key, env), problem.strip())
