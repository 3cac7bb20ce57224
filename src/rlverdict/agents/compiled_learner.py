"""The base of learners written as compiled act and learn functions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from rlverdict.agents.backend import choose_backend, warn_once
from rlverdict.agents.budget import Limit
from rlverdict.agents.greedy_agent import GreedyAgent, index_in
from rlverdict.agents.training_env import Transition
from rlverdict.jit.compiled import compiled


@compiled
def _no_update(memory: Any) -> float:
    return 0.0


class Algorithm:
    """Three compiled functions of a `memory`, a named tuple of arrays and constants.

    - `act(memory, state, h, draw)` returns an action. `draw` is uniform on [0, 1) for an agent
      that sets `_acts_at_random`.
    - `learn(memory, state, action, reward, following, terminated, h)` returns whether the memory
      is full, that is, might not hold another step.
    - `end_episode(memory)` returns a number, which is logged if `figure` names it.
    """

    def __init__(
        self,
        act: Callable[..., int],
        learn: Callable[..., bool],
        end_episode: Callable[..., float] = _no_update,
        figure: str | None = None,
    ) -> None:
        self.act, self.learn, self.end_episode, self.figure = act, learn, end_episode, figure


class CompiledLearner(GreedyAgent):
    """Runs an `Algorithm` in a compiled loop if the environment is a table, and in the shared
    Python loop otherwise. The two give the same numbers."""

    _algorithm: ClassVar[Algorithm]
    _acts_at_random = False
    _n_stages: int | None = None  # of the memory, if it keeps stages apart

    @cached_property
    def _memory(self) -> Any:
        """Built on first use, since an agent that only follows a stored policy needs none."""
        return self._new_memory()

    def _new_memory(self) -> Any:
        raise NotImplementedError

    def _grown_memory(self) -> Any:
        """The memory with room for another step, for an algorithm that reports it full."""
        raise NotImplementedError

    def act(self, observation: Any, h: int) -> int:
        draw = self.rng.random() if self._acts_at_random else 0.0
        state = self._state(observation)
        action = self._algorithm.act(self._memory, state, self._training_stage(h), draw)
        return self._first_action + action

    def learn(self, transition: Transition) -> None:
        step = (
            self._state(transition.observation),
            index_in(transition.action, self._first_action, self._n_actions, "action"),
            float(transition.reward),
            self._state(transition.next_observation),
            bool(transition.terminated),
            self._training_stage(transition.h),
        )
        self._after_learning(is_full=self._algorithm.learn(self._memory, *step))

    def end_episode(self) -> None:
        value = self._algorithm.end_episode(self._memory)
        if self._algorithm.figure:
            self.log(self._algorithm.figure, value)

    def advance(self, limit: Limit) -> None:
        backend = choose_backend(self)
        warn_once(self, backend.cautions)
        backend.collect(self, limit)  # `_collect`, or the same in less time

    def _collect(self, limit: Limit) -> None:
        """`act` and `learn`, step by step."""
        super().advance(limit)

    def _after_learning(self, is_full: bool) -> None:
        self._policy = None
        if is_full:
            self._memory = self._grown_memory()

    def _training_stage(self, h: int) -> int:
        return int(h) if self._n_stages is None else self._stage(h, self._n_stages)
