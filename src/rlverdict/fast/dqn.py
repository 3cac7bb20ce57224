"""The fast paths of DQN. Numba is imported only when one of them needs it."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from torch import nn

from rlverdict.agents.backend import Backend
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.dqn import DQNAgent, Dueling
from rlverdict.fast.replaced import ENCODING, OPTIMIZER, SHARED_LOOP, CodeCheck, FastPath

if TYPE_CHECKING:
    from rlverdict.fast.fused.dqn import FusedDQN

UPDATE = FastPath(
    "the fused update",
    {
        "agents.deep.dqn": """DQNAgent.loss DQNAgent.update DQNAgent._train DQNAgent._batch
            DQNAgent._best DQNAgent._outputs DQNAgent._move_target
            Dueling.forward polyak_update""",
        "agents.deep.features": """ObservationFeatures.normalised ObservationFeatures.tensor
            RunningMoments.scaled""",
        "agents.deep.replay": "Replay.sample Replay._frames Replay.__len__",
        **OPTIMIZER,
    },
)
COMPILED_ENV = FastPath(
    "the compiled environment",
    {
        "agents.deep.dqn": """DQNAgent.act DQNAgent.learn DQNAgent.end_episode DQNAgent.explore
            DQNAgent.to_action DQNAgent.reward_to_learn DQNAgent.exploration_rate
            DQNAgent.learning_rate DQNAgent.scheduled DQNAgent.is_warming_up DQNAgent._collect
            DQNAgent._remember DQNAgent._unstacked DQNAgent._after_step""",
        "agents.deep.features": ENCODING,
        "agents.deep.replay": "Replay.add",
        **SHARED_LOOP,
    },
)


def choose(agent: DQNAgent) -> Backend:
    check = CodeCheck(agent)
    if not (_can_fuse(agent) and check.allows(UPDATE)):
        return Backend(check.cautions)
    from rlverdict.fast.envs.compiled_envs import may_compile
    from rlverdict.fast.fused.dqn import FusedDQN, renew_optimizer

    kernels: FusedDQN | None = getattr(agent._last_backend, "kernels", None)
    if not (kernels and kernels.holds(agent, *_bodies(agent))):
        if kernels:  # The weights have been replaced, so the old ones' moments do not apply.
            renew_optimizer(agent)
        kernels = FusedDQN(agent, *_bodies(agent))
    # A stored policy may have left its bonus out.
    is_plain = agent.settings.allows_compiled_env and vars(agent).get("bonus") is None
    compiles_env = is_plain and may_compile(agent.envs, COMPILED_ENV, check)
    return DQNBackend(kernels, compiles_env, check.cautions)


class DQNBackend(Backend):
    """Updates come every few steps, so a compiled environment's loop holds the fused update."""

    def __init__(self, kernels: "FusedDQN", compiles_env: bool, cautions: list[str]) -> None:
        super().__init__(cautions)
        self.kernels, self._compiles_env = kernels, compiles_env
        environment = "compiled" if compiles_env else "python"
        self.implementation = {"update": "fused", "environment": environment}

    def training(self, agent: DQNAgent) -> AbstractContextManager[Any]:
        return self.kernels.moments

    def collect(self, agent: DQNAgent, limit: Limit) -> None:
        if self._compiles_env:
            agent._best_by_state = None
            self.kernels.advance(agent, limit)
        else:
            agent._collect(limit)

    def update(self, agent: DQNAgent) -> None:
        with self.kernels.moments:  # A loop of the user's may call `learn` outside `training`.
            self.kernels.train(agent)

    def best_action(self, agent: DQNAgent, row: NDArray[Any]) -> int:
        return self.kernels.best(agent, row)

    def move_target(self, agent: DQNAgent) -> None:
        self.kernels.move_target(agent.settings.tau)

    def is_outdated(self, agent: DQNAgent) -> bool:
        return not (_can_fuse(agent) and self.kernels.holds(agent, *_bodies(agent)))


def _can_fuse(agent: DQNAgent) -> bool:
    settings = agent.settings
    if not settings.fused or agent.features.images:
        return False
    from rlverdict.fast.fused.dqn import are_equal_mlps

    # A stored policy may have left out this second name of the optimiser.
    shipped = vars(agent).get("_shipped_optimizer", agent.optimizer)
    sizes = (agent.features.size, agent.n_actions + settings.dueling)
    return agent.optimizer is shipped and are_equal_mlps(*_bodies(agent), sizes)


def _bodies(agent: DQNAgent) -> tuple[nn.Module, nn.Module]:
    return _body(agent.q_net), _body(agent.target_net)


def _body(network: nn.Module) -> nn.Module:
    """The network without its `Dueling` end, if it has one."""
    parts = list(network.children()) if type(network) is nn.Sequential else []
    return parts[0] if len(parts) == 2 and type(parts[1]) is Dueling else network
