"""UCBVI on representative states (Kveton and Theocharous 2012; Domingues et al. 2020)."""

from typing import NamedTuple

from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.empirical_model import record
from rlverdict.agents.metric.cover import represent
from rlverdict.agents.metric.representatives import (
    CoverMemory,
    Floats,
    RepresentativeLearner,
    RepresentativeSettings,
    act,
    end_episode,
    is_full,
)
from rlverdict.agents.optimism import count_bonus
from rlverdict.jit.compiled import compiled


class RSUCBVISettings(RepresentativeSettings):
    reward_free: bool = False
    """Learn as if every reward were 0, with the bonus 1/n. Reported returns are the real ones."""


class CountingRule(NamedTuple):
    bonus_scale: float
    reward_free: bool


@compiled
def _learn(
    memory: CoverMemory, x: Floats, action: int, reward: float, y: Floats, terminated: bool, h: int
) -> bool:
    model, rule = memory.model, memory.rule
    state = represent(memory.cover, x)
    following = represent(memory.cover, y)
    seen_reward = 0.0 if rule.reward_free else reward
    pair = record(model, 0, state, action, seen_reward, following, terminated, 1.0)
    n, span = model.weight[0, pair], memory.backup.untried_bonus[0]
    model.bonus[0, pair] = 1 / n if rule.reward_free else count_bonus(n, rule.bonus_scale, span)
    return is_full(memory)


class RSUCBVIAgent(RepresentativeLearner):
    """Maps each state to its nearest representative, and runs UCBVI on those.

    The bonus is min(c/√n + span/n, span), where span is the width of the range of values. The
    paper's also has a logarithm of the confidence level, a factor H, and a term for the error
    made by moving a state to its representative, so its regret bound does not hold here.
    """

    Settings = RSUCBVISettings
    _algorithm = Algorithm(act, _learn, end_episode, figure="representatives")

    def _new_memory(self) -> CoverMemory:
        rule = CountingRule(self.settings.bonus_scale_factor, self.settings.reward_free)
        return self._memory_for(rule, prior_weight=0.0, reward_free=rule.reward_free)
