"""The built-in agents, and `Agent`, the class that a new one extends."""

from typing import TYPE_CHECKING

from rlverdict.agents.base import Agent, AgentSettings
from rlverdict.agents.budget import Budget, Limit
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.agents.training_env import Transition
from rlverdict.common.lazy import lazy_exports

if TYPE_CHECKING:
    from rlverdict.agents.deep.a2c import A2CAgent
    from rlverdict.agents.deep.dqn import DQNAgent
    from rlverdict.agents.deep.off_policy import OffPolicyAgent
    from rlverdict.agents.deep.on_policy import OnPolicyAgent
    from rlverdict.agents.deep.ppo import PPOAgent
    from rlverdict.agents.deep.pqn import PQNAgent
    from rlverdict.agents.deep.sac import SACAgent
    from rlverdict.agents.deep.td3 import TD3Agent
    from rlverdict.agents.linear.ace import ACEAgent
    from rlverdict.agents.linear.lsvi_ucb import LSVIUCBAgent
    from rlverdict.agents.metric.adaptive_ql import AdaptiveQLAgent
    from rlverdict.agents.metric.rs_kernel_ucbvi import RSKernelUCBVIAgent
    from rlverdict.agents.metric.rs_ucbvi import RSUCBVIAgent
    from rlverdict.agents.random_agent import RandomAgent
    from rlverdict.agents.tabular.mbqvi import MBQVIAgent
    from rlverdict.agents.tabular.optql import OptQLAgent
    from rlverdict.agents.tabular.q_learning import QLearningAgent
    from rlverdict.agents.tabular.ucbvi import UCBVIAgent
    from rlverdict.agents.tabular.value_iteration import ValueIterationAgent

__all__ = [
    "A2CAgent",
    "ACEAgent",
    "AdaptiveQLAgent",
    "Agent",
    "AgentSettings",
    "Budget",
    "DQNAgent",
    "LSVIUCBAgent",
    "Limit",
    "MBQVIAgent",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "OptQLAgent",
    "PPOAgent",
    "PQNAgent",
    "QLearningAgent",
    "RSKernelUCBVIAgent",
    "RSUCBVIAgent",
    "RandomAgent",
    "SACAgent",
    "TD3Agent",
    "Transition",
    "UCBVIAgent",
    "ValueIterationAgent",
]

_BASES = (
    "rlverdict.agents.deep.off_policy.OffPolicyAgent",
    "rlverdict.agents.deep.on_policy.OnPolicyAgent",
)
_SPLIT_NAMES = [name.rpartition(".") for name in (*BUILT_IN_AGENTS.values(), *_BASES)]
__getattr__ = lazy_exports(__name__, {name: module for module, _, name in _SPLIT_NAMES})


def __dir__() -> list[str]:
    """For tab completion, and for the suggestion after a misspelt name."""
    return __all__
