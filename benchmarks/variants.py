"""Changes of the size that a researcher makes, for `deep_speed` and `learning`."""

import torch
from torch import nn

from rlverdict.agents import DQNAgent, PPOAgent


class DualClipPPO(PPOAgent):
    """Bounds the objective from below too, where the advantage is negative (Ye et al. 2020)."""

    def policy_loss(self, log_probs, batch):
        eps = self.scheduled(self.settings.eps_clip, self.settings.eps_clip_schedule)
        ratio, advantages = (log_probs - batch.log_probs).exp(), batch.advantages
        usual = torch.minimum(ratio * advantages, ratio.clamp(1 - eps, 1 + eps) * advantages)
        return -torch.where(advantages < 0, torch.maximum(usual, 3 * advantages), usual).mean()


class RegularisedDQN(DQNAgent):
    """A squared error, and a penalty on the chosen value (DQNReg, Co-Reyes et al. 2021)."""

    def loss(self, batch):
        with torch.no_grad():
            best = self.target_net(batch.next_features).amax(dim=1)
        values = self.q_net(batch.features).gather(1, batch.choices[:, None])[:, 0]
        return (0.1 * values + (values - batch.rewards - batch.discounts * best) ** 2).mean()


class Residual(nn.Module):
    """Two hidden layers of 64, with a LayerNorm and a skip connection around the second."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.first, self.last = nn.Linear(n_inputs, 64), nn.Linear(64, n_outputs)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.Tanh())

    def forward(self, features):
        hidden = self.first(features).tanh()
        return self.last(hidden + self.block(hidden))
