"""The loop of the agents that collect a rollout for each update: PPO, A2C and PQN."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlverdict.agents.backend import is_as_shipped, warn_once
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.agent import DeepAgent
from rlverdict.agents.deep.features import RewardScaler
from rlverdict.agents.deep.rollout import Floats, Rollout
from rlverdict.agents.training_env import TrainingEnv, Transition
from rlverdict.envs.making import time_limit

_OF_THE_SHARED_LOOP = ("act", "learn", "end_episode")


class RolloutAgent(DeepAgent):
    """A subclass writes `_plan`, `_play` and `_train`."""

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings = self.settings
        shape = (settings.n_steps, settings.n_envs)
        self.rollout = Rollout(shape, self.features, self._choice_size())
        self._scale_rewards = RewardScaler(settings.n_envs, settings.gamma)
        self._logits_by_state: NDArray[np.float64] | None = None

    def advance(self, limit: Limit) -> None:
        history, rollout = self.history, self.rollout
        while len(self.envs) < self.settings.n_envs:
            self.add_env()
        backend = self._choose_backend()
        turn = rollout.played % len(self.envs)
        # An environment replaced on resuming has lost the observation its choice was made for.
        if turn and any(env.observation is None for env in self.envs[turn:]):
            self._plan(turn)
        if history.reached(limit):
            return
        warn_once(self, backend.cautions + (self.cautions() if history.steps == 0 else []))
        with backend.training(self):
            while not history.reached(limit):
                backend.collect(self, limit)  # `_collect`, or the same in less time
                if rollout.played == rollout.size:
                    rollout.played, self._logits_by_state = 0, None
                    for name, value in backend.update(self).items():  # likewise `_train`
                        self.log(name, value)
                    self.log_bonus()

    def _collect(self, limit: Limit) -> None:
        rollout, envs = self.rollout, self.envs
        while (i := rollout.played) < rollout.size and not self.history.reached(limit):
            turn = i % len(envs)
            if turn == 0:
                self._plan(turn)
            transition = self._play(envs[turn], rollout.choices[i])
            rollout.add(transition, self.reward_to_learn(transition))

    def _play(self, env: TrainingEnv, choice: Floats) -> Transition:
        raise NotImplementedError

    def _plan(self, turn: int) -> None:
        """Choose the actions of all copies from `turn` on, in one pass of the network."""
        raise NotImplementedError

    def _choice_size(self) -> int:
        return 1

    def _masks(self, turn: int) -> NDArray[np.bool_] | None:
        """[copy, entry] from `turn` on, or None if none of those copies has a mask."""
        masks = [self._training_mask(e) for e in self.envs[turn:] if e.action_mask is not None]
        if not masks or masks[0] is None:
            return None
        every = np.ones((len(self.envs) - turn, len(masks[0])), bool)
        every[[env.action_mask is not None for env in self.envs[turn:]]] = masks
        return every

    def _rewards(self) -> Floats:
        """Those to learn from, as [step, environment]. Call it once for each rollout."""
        rollout = self.rollout
        rewards = rollout.rewards.reshape(rollout.shape)
        if not self.settings.normalize:
            return rewards
        return self._scale_rewards(rewards, rollout.h.reshape(rollout.shape) > 0)

    def _orders(self, size: int) -> NDArray[np.int64]:
        """The rollout's entries, shuffled anew for each epoch."""
        in_turn = np.tile(np.arange(size), (self.settings.k_epochs, 1))
        return self.training_rng.permuted(in_turn, axis=1, out=in_turn)

    def _shuffled(self, batch: Sequence[Tensor]) -> Iterator[tuple[Tensor, ...]]:
        """The columns of each minibatch of each epoch."""
        for order in torch.as_tensor(self._orders(len(batch[0])), device=self.device):
            columns = [column.index_select(0, order) for column in batch]
            yield from zip(
                *(column.split(self.settings.batch_size) for column in columns), strict=True
            )

    def _tensor(self, array: Floats) -> Tensor:
        # Always a copy: torch aligns its own memory, and rounding in BLAS can depend on alignment.
        return torch.from_numpy(array).to(self.device, torch.float32, copy=True)

    # Cautions

    def cautions(self) -> list[str]:
        return self._short_budget() + super().cautions()

    def _uncalled(self) -> list[str]:
        """The methods of the shared loop that a subclass defines in vain."""
        if not is_as_shipped(self, ["advance"]):  # its own loop may call them
            return []
        return [name for name in _OF_THE_SHARED_LOOP if not is_as_shipped(self, [name])]

    def _short_budget(self) -> list[str]:
        """This does not count as reading the budget."""
        budget, size = self._budget, self.rollout.size
        longest = self.horizon or time_limit(self.env)
        if budget.steps:
            most_steps = budget.steps
        elif longest:
            most_steps = (budget.amount + self.settings.n_envs - 1) * longest
        else:
            return []
        if most_steps >= size:
            return []
        return [
            f"{type(self).__name__} will learn nothing: its budget of {budget} ends before its "
            f"first update, at n_steps × n_envs = {size:,} steps. "
            "Lower n_steps or raise the budget."
        ]
