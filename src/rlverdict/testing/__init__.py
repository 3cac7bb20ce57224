"""Checks for your own agent."""

from rlverdict.testing.contract import check_agent

__all__ = ["check_agent"]
