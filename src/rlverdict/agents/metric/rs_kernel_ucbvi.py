"""Kernel-UCBVI on representative states (Domingues, Ménard, Pirotta, Kaufmann and Valko 2020)."""

import math
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from rlverdict.agents.base import Trial
from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.empirical_model import record
from rlverdict.agents.metric.cover import distance, represent
from rlverdict.agents.metric.representatives import (
    CoverMemory,
    Floats,
    RepresentativeLearner,
    RepresentativeSettings,
    act,
    end_episode,
    is_full,
)
from rlverdict.agents.metric.smoothing import Kernel, kernel_named, kernel_weight
from rlverdict.jit.compiled import compiled


def _known_kernel(name: str) -> str:
    kernel_named(name)
    return name


class RSKernelUCBVISettings(RepresentativeSettings):
    horizon: int | None = Field(None, ge=1)
    """Steps in an episode. None means ⌈1/(1−gamma)⌉."""
    kernel_type: Annotated[str, AfterValidator(_known_kernel)] = "epanechnikov"
    """uniform, triangular, epanechnikov, quartic, triweight, tricube, cosine, gaussian or exp-n."""
    bandwidth: float = Field(0.05, gt=0)
    """The kernel's unit of distance. A bounded kernel smooths only if this exceeds min_dist."""
    beta: float = Field(0.01, ge=0)
    """Weight added to every pair's total, which regularises the estimates."""


class SmoothingRule(NamedTuple):
    kernel: Kernel
    bandwidth: float
    bonus_scale: float


@compiled
def _learn(
    memory: CoverMemory, x: Floats, action: int, reward: float, y: Floats, terminated: bool, h: int
) -> bool:
    cover, model, rule = memory.cover, memory.model, memory.rule
    beta, span = memory.backup.prior_weight, memory.backup.untried_bonus[0]
    origin = cover.points[represent(cover, x)]
    following = represent(cover, y)
    for state in range(cover.n_points[0]):
        gap = distance(cover.points[state], origin, cover.scaling, cover.p)
        weight = kernel_weight(rule.kernel, gap / rule.bandwidth)
        if weight > 0:
            pair = record(model, 0, state, action, reward, following, terminated, weight)
            n = beta + model.weight[0, pair]
            bonus = rule.bonus_scale / math.sqrt(n) + (1 + beta) * span / n
            model.bonus[0, pair] = min(bonus, span)
    return is_full(memory)


class RSKernelUCBVIAgent(RepresentativeLearner):
    """RS-UCBVI in which a transition also counts for nearby representatives, with the weight
    K(distance / bandwidth). A representative gets nothing from data older than itself.

    With n = beta + the total weight, the bonus is min(c/√n + (1 + beta)·span/n, span), where span
    is the width of the range of values. The paper's also has logarithmic and covering factors, a
    factor H, and a term for the smoothing bias, so its regret bound does not hold here.

    The default bandwidth is below the default min_dist, so by default nothing is smoothed.
    """

    Settings = RSKernelUCBVISettings
    _algorithm = Algorithm(act, _learn, end_episode, figure="representatives")

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        bandwidth = trial.suggest_float("bandwidth", 0.03, 0.5, log=True)
        return {**super().sample_parameters(trial), "bandwidth": bandwidth}

    def _new_memory(self) -> CoverMemory:
        settings = self.settings
        kernel = kernel_named(settings.kernel_type)
        rule = SmoothingRule(kernel, settings.bandwidth, settings.bonus_scale_factor)
        return self._memory_for(rule, prior_weight=settings.beta, reward_free=False)
