"""The fast paths of DQN. Numba is imported only when one of them needs it."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from torch import nn

from rlverdict.agents.backend import Backend
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.dqn import DQNAgent, Dueling
from rlverdict.common.methods import names_in, own_methods
from rlverdict.fast.replaced import ENCODING, OPTIMIZER, SAMPLING, SHARED_LOOP, CodeCheck, FastPath
from rlverdict.fast.traced.backend import TracingBackend, compile_setting

if TYPE_CHECKING:
    from rlverdict.fast.fused.dqn import FusedDQN

NETWORKS = FastPath(
    "the compiled networks",
    {
        "agents.deep.dqn": """DQNAgent._best DQNAgent._outputs DQNAgent._through
            DQNAgent._move_target Dueling.forward polyak_update masked"""
    },
)
UPDATE = FastPath(
    "the fused update",
    {"agents.deep.dqn": "DQNAgent.loss DQNAgent.update", **SAMPLING, **OPTIMIZER},
)
COMPILED_ENV = FastPath(
    "the compiled environment",
    {
        "agents.deep.dqn": """DQNAgent.act DQNAgent.learn DQNAgent.end_episode DQNAgent.explore
            DQNAgent.to_action DQNAgent.reward_to_learn DQNAgent.exploration_rate
            DQNAgent.learning_rate DQNAgent.scheduled DQNAgent.is_warming_up DQNAgent._collect
            DQNAgent._remember DQNAgent._unstacked DQNAgent._after_step
            DQNAgent._steps_into_round""",
        "agents.deep.features": ENCODING,
        "agents.deep.replay": "Replay.add",
        **SHARED_LOOP,
    },
)


def choose(agent: DQNAgent) -> Backend:
    check = CodeCheck(agent)
    has_kernels = _can_fuse(agent) and check.allows(NETWORKS)
    is_fused = has_kernels and check.allows(UPDATE)
    if not (is_fused or (has_kernels and compile_setting(agent))):
        plain = TracingBackend(check)
        plain.choose_tracer(agent, check)
        return plain
    from rlverdict.fast.envs.compiled_envs import may_compile
    from rlverdict.fast.fused.dqn import FusedDQN, renew_optimizer

    kernels: FusedDQN | None = getattr(agent._last_backend, "kernels", None)
    if not (kernels and kernels.holds(agent, *_bodies(agent))):
        if kernels:  # The weights have been replaced, so the old ones' moments do not apply.
            renew_optimizer(agent)
        kernels = FusedDQN(agent, *_bodies(agent))
    backend = DQNBackend(check, kernels, is_fused)
    if not is_fused:
        backend.choose_tracer(agent, check)
    # A stored policy may have left its bonus out.
    is_plain = agent.settings.allows_compiled_env and vars(agent).get("bonus") is None
    # Python's copy of the environment falls behind, so the update must not look at it.
    is_plain = is_plain and (is_fused or _ignores_env(agent))
    backend.compiles_envs = is_plain and may_compile(agent.envs, COMPILED_ENV, check)
    return backend


class DQNBackend(TracingBackend):
    """Updates come every few steps, so a compiled environment's loop holds the fused update."""

    def __init__(self, check: CodeCheck, kernels: "FusedDQN", is_fused: bool) -> None:
        super().__init__(check)
        self.kernels, self.is_fused = kernels, is_fused

    def training(self, agent: DQNAgent) -> Any:
        return self.kernels.moments if self.is_fused else super().training(agent)

    def collect(self, agent: DQNAgent, limit: Limit) -> None:
        if self.compiles_envs:
            agent._best_by_state = None
            self.kernels.advance(agent, limit, None if self.is_fused else self.update)
        else:
            agent._collect(limit)

    def update(self, agent: DQNAgent) -> None:
        if not self.is_fused:
            super().update(agent)
            return
        with self.kernels.moments:  # A loop of the user's may call `learn` outside `training`.
            self.kernels.train(agent)

    def best_action(
        self, agent: DQNAgent, row: NDArray[Any], mask: NDArray[Any] | None = None
    ) -> int:
        return self.kernels.best(agent, row, mask)

    def move_target(self, agent: DQNAgent) -> None:
        self.kernels.move_target(agent.settings.tau)

    def is_outdated(self, agent: DQNAgent) -> bool:
        return not (_can_fuse(agent) and self.kernels.holds(agent, *_bodies(agent)))


def _ignores_env(agent: DQNAgent) -> bool:
    """Whether no method of the user's has the environment's name in it."""
    methods = (method for name, method in own_methods(agent) if name != "__init__")
    return all({"env", "envs"}.isdisjoint(names_in(method)) for method in methods)


def _can_fuse(agent: DQNAgent) -> bool:
    settings = agent.settings
    if not settings.fused or agent.features.images or settings.train_freq == "episode":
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
