"""The base of agents whose final policy is a few arrays, worked out when it is asked for."""

from typing import Any, ClassVar, cast

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from rlverdict.agents.base import Agent, Arrays
from rlverdict.common.errors import UserError


class GreedyAgent(Agent):
    """A subclass writes `_derive_policy`, and clears `_policy` whenever it learns.

    Inside, states and actions count from 0 whatever the spaces' `start`.
    """

    observation_spaces: ClassVar[tuple[type[Space], ...]] = (Discrete,)
    action_spaces = (Discrete,)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        states, actions = self.env.observation_space, cast(Discrete, self.env.action_space)
        self._first_action, self._n_actions = int(actions.start), int(actions.n)
        # No states are counted in a space that is not Discrete.
        self._first_state, self._n_states = 0, 0
        if isinstance(states, Discrete):
            self._first_state, self._n_states = int(states.start), int(states.n)
        self._policy: Arrays | None = None

    def policy(self, observation: Any, h: int = 0) -> int:
        return self._first_action + int(self._greedy_actions(h)[self._state(observation)])

    def action_probabilities(self, h: int = 0) -> NDArray[np.float64] | None:
        if not self._n_states:
            return None
        return (self._greedy_actions(h)[:, None] == np.arange(self._n_actions)).astype(np.float64)

    def export_policy(self) -> Arrays:
        if self._policy is None:
            self._policy = self._derive_policy()
        return self._policy

    def import_policy(self, arrays: Arrays) -> None:
        self._policy = {name: np.array(array) for name, array in arrays.items()}

    def _derive_policy(self) -> Arrays:
        """Arrays that later learning does not change; usually those of `_table_policy`."""
        raise NotImplementedError

    def _greedy_actions(self, h: int) -> NDArray[Any]:
        actions = self.export_policy()["actions"]
        return actions if actions.ndim == 1 else actions[self._stage(h, len(actions))]

    def _table_policy(self, actions: NDArray[Any], values: NDArray[Any]) -> dict[str, Any]:
        """`actions` is [stage, state], or [state] if stationary; `values` are those of stage 0."""
        smallest_type = np.min_scalar_type(self._n_actions - 1)
        return {"actions": actions.astype(smallest_type), "values": values.copy()}

    def _state(self, observation: Any) -> Any:
        return index_in(observation, self._first_state, self._n_states, "observation")

    def _stage(self, h: int, n_stages: int) -> int:
        if not 0 <= h < n_stages:
            raise UserError(
                f"{type(self).__name__} plans for stages 0 to {n_stages - 1}, not for {h}. "
                "Raise its horizon, or lower eval_horizon."
            )
        return int(h)


def index_in(value: Any, first: int, count: int, what: str) -> int:
    """The place of `value` in a Discrete space. Compiled code would not notice a bad one."""
    index = int(value) - first
    if not 0 <= index < count:
        raise UserError(f"the {what} {value} is outside its space, {first} to {first + count - 1}.")
    return index
