"""Value iteration (Bellman 1957; Puterman 1994)."""

from typing import Any

from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.agents.tabular.planner import Outcomes, Planner
from rlverdict.envs.tables import read_table


class ValueIterationAgent(Planner):
    """The optimal policy of an environment whose transition table is known. It takes no samples.

    With a horizon this is backward induction. Without, it stops within epsilon·γ/(1−γ) of Q*.
    """

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        table = read_table(self.env.env)
        if table is None:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs the environment's transition table, which a "
                "FiniteMDP or a toy-text task has unless a wrapper changes it. "
                "With sample(state, action), use mbqvi."
            )
        self._table = table

    def _outcomes(self) -> Outcomes:
        return Outcomes(*(getattr(self._table, column) for column in Outcomes._fields))
