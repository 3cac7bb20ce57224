"""The agents, tasks and settings that `deep_speed` times. Settings have SB3's names."""

from itertools import pairwise
from typing import Any, NamedTuple

PPO_DEFAULTS = {
    **{"n_envs": 1, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
    **{"gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2},
}
PPO_ZOO = {
    **{"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3},
    **{"gamma": 0.98, "gae_lambda": 0.8, "clip_range": 0.2},
    **{"learning_rate_schedule": "linear", "clip_range_schedule": "linear"},
}
SMALL_BATCH = {"batch_size": 100, "learning_rate": 1e-3}
SIZES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1), "Hopper-v4": (11, 3)}


class Setup(NamedTuple):
    """Where no setting is given, our defaults are SB3's."""

    algorithm: str
    settings: dict[str, Any] = {}
    env: str = "CartPole-v1"
    width: int = 64
    """Of both hidden layers."""
    steps: int = 98_304
    torch_steps: int = 12_288
    """For whatever runs in torch. Both are whole rollouts."""
    variant: str | None = None
    """A class in `variants.py`, which is timed against the peer's plain algorithm."""
    own_network: bool = False

    @property
    def idle_steps(self) -> int:
        """Those before the first update, which cost next to nothing and are not counted."""
        return 100 if self.algorithm in ("dqn", "sac", "td3") else 0

    @property
    def operations_per_step(self) -> float:
        """In the matrix products of gradient steps. A backward pass is two products a layer, and
        one for the first layer."""
        (n_inputs, n_actions), width = SIZES[self.env], self.width

        def forward(n_in: int, n_out: int) -> int:
            return sum(2 * a * b for a, b in pairwise((n_in, width, width, n_out)))

        def both_ways(n_in: int, n_out: int) -> int:
            return 3 * forward(n_in, n_out) - 2 * n_in * width

        if self.algorithm == "dqn":  # A minibatch of 32 every 4 steps, which the target also sees.
            return 32 / 4 * (both_ways(n_inputs, n_actions) + forward(n_inputs, n_actions))
        if self.algorithm == "pqn":
            return 4 * both_ways(n_inputs, n_actions)
        if self.algorithm in ("ppo", "a2c"):
            networks = both_ways(n_inputs, n_actions) + both_ways(n_inputs, 1)
            return self.settings.get("n_epochs", 1) * networks
        critic, rows = (n_inputs + n_actions, 1), self.settings.get("batch_size", 256)
        critics = 2 * (forward(*critic) + both_ways(*critic))
        # The actor's gradient goes back through a critic, but not into its weights.
        if self.algorithm == "td3":
            actor = (both_ways(n_inputs, n_actions) + 2 * forward(*critic)) / 2
            return rows * (critics + forward(n_inputs, n_actions) + actor)
        actor = both_ways(n_inputs, 2 * n_actions) + 4 * forward(*critic)
        return rows * (critics + forward(n_inputs, 2 * n_actions) + actor)


SETUPS = {
    "PPO, Zoo settings": Setup("ppo", PPO_ZOO),
    "PPO, defaults": Setup("ppo", PPO_DEFAULTS),
    "A2C, Zoo settings": Setup("a2c", {"n_envs": 8}),
    "A2C, defaults": Setup("a2c"),
    "DQN, defaults": Setup("dqn"),
    "PPO, own loss, defaults": Setup("ppo", PPO_DEFAULTS, variant="DualClipPPO"),
    "PPO, own loss, Zoo settings": Setup("ppo", PPO_ZOO, variant="DualClipPPO"),
    "PPO, own loss and network": Setup(
        "ppo", PPO_DEFAULTS, variant="DualClipPPO", own_network=True
    ),
    "DQN, own loss": Setup("dqn", variant="RegularisedDQN"),
    "PQN, defaults": Setup("pqn"),
    "SAC, Pendulum": Setup("sac", SMALL_BATCH, "Pendulum-v1", steps=10_000, torch_steps=2000),
    "TD3, Pendulum": Setup("td3", SMALL_BATCH, "Pendulum-v1", steps=10_000, torch_steps=2000),
    "SAC, Hopper": Setup("sac", {}, "Hopper-v4", width=256, steps=2000, torch_steps=1000),
    "PPO, Hopper": Setup("ppo", {**PPO_DEFAULTS, "normalize": True}, "Hopper-v4", steps=24_576),
}
