"""Made-up batches, so that a step can be traced before the agent has any experience."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch


def example_steps(agent: Any) -> Iterator[tuple[Callable[[Any], Any], Any]]:
    """Each kind of gradient step and its batch. The agent is as in training until the next."""
    settings = agent.settings
    with agent._training_mode(np.random.default_rng(0)):
        if hasattr(agent, "rollout"):
            yield agent._gradient_step, _of_rollout(agent)
            return
        rows, count = settings.batch_size, agent.n_updates
        features, numbers = torch.zeros(rows, agent.features.size), torch.zeros(rows)
        choices = torch.tensor(np.stack([agent._blank_choice()] * rows))
        try:
            # TD3's actor learns only in some updates.
            for agent.n_updates in (0, getattr(settings, "policy_delay", 1) - 1):
                yield agent.update, agent._Batch(features, choices, numbers, features, numbers)
        finally:
            agent.n_updates = count


def _of_rollout(agent: Any) -> Any:
    rows = min(agent.rollout.size, getattr(agent.settings, "batch_size", agent.rollout.size))
    features, numbers = torch.zeros(rows, agent.features.size), torch.zeros(rows)
    if not hasattr(agent, "distribution"):
        return agent._Batch(features, numbers.long(), numbers)
    choices = agent.distribution.from_stored(torch.zeros(rows, agent.rollout.choices.shape[1]))
    return agent._Batch(features, choices, numbers, numbers, numbers)
