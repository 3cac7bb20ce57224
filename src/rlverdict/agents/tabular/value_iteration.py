"""Value iteration (Bellman 1957; Puterman 1994)."""

from typing import Any

import numpy as np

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
            self.close()
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs the environment's transition table, which a "
                "FiniteMDP or a toy-text task has unless a wrapper changes it. "
                "With sample(state, action), use mbqvi."
            )
        self._table = table

    def _outcomes(self) -> Outcomes:
        table = self._table
        pair = np.repeat(np.arange(len(table.row_start) - 1), np.diff(table.row_start))
        return Outcomes(pair, table.next_state, table.probability, table.reward, table.terminated)
