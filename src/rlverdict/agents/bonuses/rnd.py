"""Random network distillation."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.agents.deep.networks import MLPShape, default_network, seeded_torch
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.common.errors import SettingError, UserError
from rlverdict.common.model import FrozenModel

Sample = tuple[NDArray[Any], int]  # a state's row, and which embedding it trains

_CPU = torch.device("cpu")


class RNDSettings(FrozenModel):
    learning_rate: float = Field(1e-3, gt=0)
    """The predictor's step size."""
    update_period: int = Field(100, ge=1)
    """Steps between two gradient steps."""
    embedding_dim: int = Field(10, ge=1)
    """Outputs of the target and the predictor."""
    rate_power: float = Field(0.5, ge=0)
    """The measure is the squared error to this power."""
    batch_size: int = Field(10, ge=0)
    """Earlier states replayed with each new one."""
    memory_size: int = Field(10_000, ge=1)
    """The most states kept for replay."""
    with_action: bool = False
    """Give each action an embedding of its own."""


class RandomNetworkDistillation:
    """measure = ‖predictor(s) − target(s)‖₂^(2·rate_power), where the target is random and frozen
    and the predictor learns to copy it on the states visited (Burda et al. 2019)."""

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        rng: np.random.Generator,
        **kwargs: Any,
    ) -> None:
        self.settings = settings = RNDSettings.parse(kwargs)
        if not observation_space.is_np_flattenable:
            raise UserError(f"rnd needs observations of a fixed size, not {observation_space}.")
        n_embeddings, self._first_action = 1, 0
        if settings.with_action:
            if not isinstance(action_space, Discrete):
                raise SettingError(("with_action",), "this needs Discrete actions. Remove it.")
            n_embeddings, self._first_action = int(action_space.n), int(action_space.start)
        self._rng = rng
        self._features = features = ObservationFeatures(observation_space, normalize=False)
        sizes = (features.size, n_embeddings * settings.embedding_dim)
        with seeded_torch(rng, _CPU):
            self.target, self.predictor = (
                default_network(features, sizes, MLPShape(activation="relu"), None)
                for _ in range(2)
            )
        self.target.requires_grad_(False)
        self._optimizer = Optimizer(self.predictor.parameters(), "adam", None, epsilon=1e-8)
        self._memory: list[Sample] = []
        self._pending: list[Sample] = []
        self._n_updates = 0

    def update(self, state: Any, action: Any, next_state: Any = None, reward: float = 0) -> None:
        """The weights stand still for a period, so all its errors are taken in one pass."""
        settings, memory, sample = self.settings, self._memory, self._sample(state, action)
        slot = self._n_updates % settings.memory_size
        memory[slot : slot + 1] = [sample]
        replayed = self._rng.integers(len(memory), size=settings.batch_size)
        self._pending += [sample, *(memory[i] for i in replayed)]
        self._n_updates += 1
        if self._n_updates % settings.update_period == 0:
            loss = self._errors(self._pending).square().mean()
            self._optimizer.step(loss, settings.learning_rate)
            self._pending = []

    @torch.no_grad()
    def measure(self, state: Any, action: Any) -> float:
        squared_norm = self._errors([self._sample(state, action)]).square().sum()
        return (squared_norm**self.settings.rate_power).item()

    def _sample(self, state: Any, action: Any) -> Sample:
        embedding = int(action) - self._first_action if self.settings.with_action else 0
        return self._features([state])[0], embedding

    def _errors(self, samples: list[Sample]) -> Tensor:
        rows, embeddings = zip(*samples, strict=True)
        inputs = self._features.tensor(np.array(rows), _CPU)
        errors = self.predictor(inputs) - self.target(inputs)
        errors = errors.view(len(rows), -1, self.settings.embedding_dim)
        return errors[torch.arange(len(rows)), torch.tensor(embeddings)]
