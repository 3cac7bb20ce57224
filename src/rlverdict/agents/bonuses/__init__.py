"""Exploration bonuses: extra reward, for learning only, where the agent has seldom been."""

from rlverdict.agents.bonuses.bonus import BonusSettings, make_bonus

__all__ = ["BonusSettings", "make_bonus"]
