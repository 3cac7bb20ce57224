"""Makes `learn` do one rollout and its update, as one turn of the loop in a single long call.

Left alone, each call would measure its schedules against its own length, reset the action noise
and start the callbacks again.
"""

from functools import cache
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.vec_env import unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from rlverdict.agents.budget import Budget
from rlverdict.agents.history import History
from rlverdict.agents.sb3.pickling import filled_part, picklable_env
from rlverdict.common.errors import UserError


class Pace(CallbackList):
    """Knows how far training is, and tells the user's callback of one start and one end."""

    def __init__(self, history: History, budget: Budget) -> None:
        super().__init__([])
        self.history, self.budget = history, budget
        self.has_started = False

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        if not self.has_started:
            super().on_training_start(dict(locals_), {})
        self.has_started = True

    def on_training_end(self) -> None:
        if self.history.spent(self.budget) >= self.budget.amount:
            super().on_training_end()
        self.locals.clear()  # shared with the callbacks within, and not fit for a checkpoint

    def _on_step(self) -> bool:
        if not super()._on_step():
            raise UserError(
                "a Stable-Baselines3 callback asked to stop training. "
                "Use the experiment's early_stopping callback for that."
            )
        return True


class Paced(BaseAlgorithm):
    pace: Pace

    def start_new_episodes(self) -> None:
        """Go on in environments that have lost the episodes in progress."""
        buffer = getattr(self, "replay_buffer", None)
        if isinstance(buffer, HerReplayBuffer):
            buffer.truncate_last_trajectory()
        elif isinstance(buffer, ReplayBuffer):
            last = buffer.pos - 1
            buffer.timeouts[last, buffer.dones[last] == 0] = buffer.handle_timeout_termination
            buffer.dones[last] = 1
        self._last_obs = None
        super()._setup_learn(self._total_timesteps - self.num_timesteps, reset_num_timesteps=False)

    def _setup_learn(
        self, total_timesteps: int, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        if not self.pace.has_started:
            _, callback = super()._setup_learn(total_timesteps, *args, **kwargs)
            self.pace.init_callback(self)
            self.pace.callbacks.append(callback)
        return self.num_timesteps + 1, self.pace

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        history, budget = self.pace.history, self.pace.budget
        super()._update_current_progress_remaining(history.spent(budget), budget.amount)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "pace"]

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "env": picklable_env(self.env), "_vec_normalize_env": None}
        if isinstance(state.get("replay_buffer"), ReplayBuffer):
            state["replay_buffer"] = filled_part(state["replay_buffer"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _vec_normalize_env=unwrap_vec_normalize(state["env"]))
        if isinstance(state.get("replay_buffer"), HerReplayBuffer):
            state["replay_buffer"].set_env(self.env)


@cache
def paced(algorithm: type[BaseAlgorithm]) -> type[Paced]:
    return type(algorithm.__name__, (Paced, algorithm), {"__module__": __name__})
