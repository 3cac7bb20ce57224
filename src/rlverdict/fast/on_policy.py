"""The fast paths of PPO and A2C. Numba is imported only when one of them needs it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.backend import Backend, is_as_shipped
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.distributions import DiagonalGaussian, Softmax
from rlverdict.agents.deep.on_policy import OnPolicyAgent
from rlverdict.agents.deep.rollout import Passes
from rlverdict.fast.distant_env import DistantEnv, play_ahead, reset_ahead, step_ahead
from rlverdict.fast.replaced import ENCODING, OPTIMIZER, TRAINING_ENV, CodeCheck, FastPath
from rlverdict.fast.traced.backend import TracingBackend

if TYPE_CHECKING:
    from rlverdict.fast.envs.compiled_envs import CompiledEnvs
    from rlverdict.fast.fused.actor_critic import FusedActorCritic

_LEARNING = {
    "agents.deep.on_policy": """OnPolicyAgent._train OnPolicyAgent._batch OnPolicyAgent._tensor
        OnPolicyAgent.descend OnPolicyAgent.log_prob_and_entropy OnPolicyAgent.optimizer
        OnPolicyAgent._modules OnPolicyAgent._gradient_step
        OnPolicyAgent.value_loss generalised_advantages standardised""",
    "agents.deep.distributions": """Softmax.log_prob_and_entropy Softmax.from_stored masked
        DiagonalGaussian.log_prob_and_entropy DiagonalGaussian.from_stored""",
    **OPTIMIZER,
}
_PLAYING = {
    "agents.deep.on_policy": """OnPolicyAgent._collect OnPolicyAgent._plan OnPolicyAgent._outputs
        OnPolicyAgent.reward_to_learn OnPolicyAgent._masks OnPolicyAgent._training_mask
        OnPolicyAgent._usable OnPolicyAgent._play masked""",
    "agents.deep.distributions": """Softmax.sample Softmax.noise Softmax.to_action
        DiagonalGaussian.sample DiagonalGaussian.noise DiagonalGaussian.to_action""",
    "agents.deep.features": f"""{ENCODING} RunningMoments.update RunningMoments.merge
        RunningMoments.scaled RunningMoments.deviation""",
    "agents.deep.rollout": "Rollout.plan Rollout.add",
    **TRAINING_ENV,
}
_MAKING_OPTIMIZER = ("update", "descend", "optimizer", "_modules")
_OF_PPO = """PPOAgent.update PPOAgent.policy_loss PPOAgent._minibatches PPOAgent._shuffled
    clipped_surrogate_loss"""

NETWORKS = FastPath(
    "the compiled networks",
    {
        "agents.deep.on_policy": "OnPolicyAgent._through",
        "agents.deep.features": "ObservationFeatures.tensor",
    },
)
PPO_UPDATE = FastPath("the fused update", {"agents.deep.ppo": _OF_PPO, **_LEARNING})
A2C_UPDATE = FastPath(
    "the fused update", {"agents.deep.a2c": "A2CAgent.update A2CAgent.policy_loss", **_LEARNING}
)
COMPILED_ENVS = FastPath("the compiled environment", _PLAYING)
ACTOR_STEPS = FastPath(
    "stepping actors at once",
    {"agents.deep.on_policy": "OnPolicyAgent._collect OnPolicyAgent._play"},
)
ACTOR_ROLLOUTS = FastPath("sending its policy to actors", _PLAYING)


def choose(agent: OnPolicyAgent) -> Backend:
    check = CodeCheck(agent)
    backend = OnPolicyBackend(check, _kernels(agent, check))
    # A stored policy may have left its bonus out.
    is_plain = vars(agent).get("bonus") is None
    if backend.kernels:
        backend.passes = _passes(agent, check)
    backend.is_fused = backend.passes is not None
    if not backend.is_fused:
        backend.choose_tracer(agent, check)
    if isinstance(agent.env.env, DistantEnv):
        backend.has_actors = check.allows(ACTOR_STEPS)
        # A copy's actions must follow from the weights, the noise and that copy alone.
        is_plain &= agent.features.moments is None and agent.features.frame_stack == 1
        is_plain &= backend.kernels is not None
        backend.sends_policy = backend.has_actors and is_plain and check.allows(ACTOR_ROLLOUTS)
    elif is_plain and (backend.kernels or backend.tracer) and _takes_vectors(agent):
        from rlverdict.fast.envs.compiled_envs import may_compile
        from rlverdict.fast.envs.draws import function_addresses

        backend.plans = bool(function_addresses()) and check.is_unchanged(COMPILED_ENVS)
        if agent.settings.compiled_env and backend.actor_network(agent) is not None:
            backend.compiles_envs = may_compile(agent.envs, COMPILED_ENVS, check)
    return backend


class OnPolicyBackend(TracingBackend):
    """Collecting and updating are chosen apart, so a variant's own update keeps fast collection."""

    def __init__(self, check: CodeCheck, kernels: "FusedActorCritic | None") -> None:
        super().__init__(check)
        self.kernels: Any = kernels
        self.passes: Callable[[Any], Passes] | None = None
        """None for the agent's own update."""
        self.has_actors = self.sends_policy = False
        self.plans = False
        """Whether a kernel may choose the actions, even for an environment in Python."""
        self._actor: Any = None
        self._compiled: CompiledEnvs | None = None

    @contextmanager
    def training(self, agent: OnPolicyAgent) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(super().training(agent))
            if self.passes:
                stack.enter_context(self.kernels.moments_of(agent.optimizer))
            # A fused update never looks at the environments, so they need not be handed back.
            if self.passes and self.compiles_envs:
                from rlverdict.fast.envs.compiled_envs import CompiledEnvs

                self._compiled = stack.enter_context(CompiledEnvs(agent.envs))
                stack.callback(setattr, self, "_compiled", None)
            yield

    def collect(self, agent: OnPolicyAgent, limit: Limit) -> None:
        # The agent's own update may have given it a bonus.
        network = self.actor_network(agent) if self.plans and agent.bonus is None else None
        if self.has_actors:
            self._collect_in_actors(agent, limit)
            return
        if network is not None:
            self._collect_by_kernel(agent, network, limit)
        if agent.rollout.played < agent.rollout.size:
            agent._collect(limit)

    def actor_network(self, agent: OnPolicyAgent) -> Any:
        """The policy network in a form that a kernel can call, if it has one."""
        if self.kernels or not self.tracer:
            return self.kernels and self.kernels.actor
        rows = np.zeros((agent.settings.n_envs, agent.features.size), np.float32)
        trace = self.tracer.forward_trace(agent, agent.policy_net, rows)
        return trace if trace.is_pure else None

    def update(self, agent: OnPolicyAgent) -> dict[str, float]:
        if not self.passes:
            return agent._train()
        settings, estimates = agent.settings, agent._estimates()
        learning_rate = agent.scheduled(settings.learning_rate, settings.learning_rate_schedule)
        return self.kernels.update(agent.rollout, estimates, self.passes(agent), learning_rate)

    def outputs(self, agent: OnPolicyAgent, network: Any, rows: NDArray[Any]) -> NDArray[Any]:
        if network is agent.policy_net:
            return (
                self.kernels.outputs(rows)
                if self.kernels
                else super().outputs(agent, network, rows)
            )
        # The critic's rows vary in number, and each number would need a trace.
        return self.kernels.values(rows) if self.kernels else agent._through(network, rows)

    def _collect_by_kernel(self, agent: OnPolicyAgent, network: Any, limit: Limit) -> None:
        from rlverdict.fast.envs.compiled_envs import CompiledEnvs, can_compile
        from rlverdict.fast.fused import collecting

        # Only the agent's own update could have replaced what it holds.
        if not (self.is_fused and self._actor):
            self._actor = collecting.Actor(agent, network)
        with self._actor as actor:
            if self._compiled:
                collecting.collect_compiled(agent, actor, self._compiled, limit)
            # The agent's own update may have changed the environments.
            elif self.compiles_envs and can_compile(agent.envs):
                with CompiledEnvs(agent.envs) as compiled:
                    collecting.collect_compiled(agent, actor, compiled, limit)
            elif agent.rollout.choices.shape[1] == agent.distribution.choice_size:  # no masks
                collecting.collect_in_python(agent, actor, limit)

    def _collect_in_actors(self, agent: OnPolicyAgent, limit: Limit) -> None:
        """`_collect`, with each round's resets and steps asked of all actors at once."""
        rollout, envs, to_action = agent.rollout, agent.envs, agent.distribution.to_action
        while (i := rollout.played) < rollout.size and not agent.history.reached(limit):
            turn = i % len(envs)
            if turn == 0:
                if self.sends_policy and not agent.env.answers_ahead:
                    self._send_policy(agent, limit)
                reset_ahead(envs)
                agent._plan(turn)
                if not all(env.answers_ahead for env in envs):
                    step_ahead(envs, map(to_action, rollout.choices[i:]))
            transition = envs[turn].play(to_action(rollout.choices[i]))
            rollout.add(transition, agent.reward_to_learn(transition))

    def _send_policy(self, agent: OnPolicyAgent, limit: Limit) -> None:
        """Have the actors play the rounds that are sure to come before an update or a pause,
        either of which may change the policy or the environments."""
        from rlverdict.fast.fused.actor_rollout import ActorRollout

        history, rollout, envs = agent.history, agent.rollout, agent.envs
        to_pause = min(limit.steps - history.steps, limit.episodes - history.episodes)
        rounds = min(rollout.size - rollout.played, to_pause) // len(envs)
        if rounds < 2:
            return
        distribution: Any = agent.distribution  # one of the two that kernels know
        shape = (rounds, len(envs), distribution.n_outputs)
        noise = distribution.noise(shape, deepcopy(agent.training_rng))
        net, features = self.kernels.travelling_actor(), agent.features
        parts = agent._action_parts if agent._uses_masks else None
        calls = {}
        for env, own in zip(envs, noise.swapaxes(0, 1), strict=True):
            place = env.observation, env.h, env.horizon, env.first_seed, env.action_mask
            calls[env] = ActorRollout(net, features, own, *place, parts)
        play_ahead(calls)


def _takes_vectors(agent: OnPolicyAgent) -> bool:
    """Whether observations are rows of numbers, and actions are drawn as a kernel can draw them."""
    return agent.features.is_vector and type(agent.distribution) in (Softmax, DiagonalGaussian)


def _kernels(agent: OnPolicyAgent, check: CodeCheck) -> "FusedActorCritic | None":
    if not agent.settings.fused or agent._has_users_network or agent.features.images:
        return None
    from rlverdict.fast.fused.actor_critic import FusedActorCritic, can_fuse
    from rlverdict.fast.fused.moments import is_for

    modules = (agent.policy_net, agent.distribution, agent.value_net)
    # Fused updates make the optimiser early, and layers may have been frozen or replaced since.
    optimizer = agent._optimizer
    if optimizer and is_as_shipped(agent, _MAKING_OPTIMIZER) and not is_for(optimizer, modules):
        agent._optimizer = None
    if not (can_fuse(modules, agent.features.size) and check.allows(NETWORKS)):
        return None
    last: FusedActorCritic | None = getattr(agent._last_backend, "kernels", None)
    if last and last.flat.holds(modules):
        return last
    if getattr(agent._last_backend, "passes", None):
        agent._optimizer = None  # The weights have been replaced, so its moments do not apply.
    return FusedActorCritic(modules, agent.settings)


def _passes(agent: OnPolicyAgent, check: CodeCheck) -> Callable[[Any], Passes] | None:
    if check.extends("agents.deep.ppo", "PPOAgent"):
        return _ppo_passes if check.allows(PPO_UPDATE) else None
    if check.extends("agents.deep.a2c", "A2CAgent"):
        return _a2c_passes if check.allows(A2C_UPDATE) else None
    return None


def _ppo_passes(agent: Any) -> Passes:
    eps_clip = agent.scheduled(agent.settings.eps_clip, agent.settings.eps_clip_schedule)
    return Passes(agent._orders(agent.rollout.size), eps_clip)


def _a2c_passes(agent: Any) -> Passes:
    return Passes(np.arange(agent.rollout.size).reshape(1, -1), eps_clip=None)
