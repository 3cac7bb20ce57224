"""The fast path of SAC and TD3 as they are shipped: one loop around their traced networks."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from rlverdict.agents.backend import Backend
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.continuous import ContinuousAgent
from rlverdict.agents.deep.off_policy import BAD_NETWORK_OUTPUTS, LOG_INTERVAL
from rlverdict.agents.history import Diverged
from rlverdict.fast.replaced import ENCODING, SAMPLING, SHARED_LOOP, CodeCheck, FastPath
from rlverdict.fast.traced.backend import TracingBackend, is_users

_LOOP = {
    **SAMPLING,
    **SHARED_LOOP,
    "agents.deep.continuous": """ContinuousAgent.act ContinuousAgent.learn
        ContinuousAgent.end_episode ContinuousAgent.to_action ContinuousAgent.reward_to_learn
        ContinuousAgent.is_warming_up ContinuousAgent._uniform_choice ContinuousAgent._collect
        ContinuousAgent._remember ContinuousAgent._after_step ContinuousAgent._outputs
        ContinuousAgent.learning_rate ContinuousAgent._steps_into_round""",
    "agents.deep.features": f"{ENCODING} {SAMPLING['agents.deep.features']}",
    "agents.deep.replay": f"Replay.add {SAMPLING['agents.deep.replay']}",
}
SAC_LOOP = FastPath(
    "the compiled loop",
    {
        **_LOOP,
        "agents.deep.sac": """SACAgent.explore SACAgent._choose SACAgent.sample_actions
            _LOG_STD_RANGE""",
    },
)
TD3_LOOP = FastPath(
    "the compiled loop",
    {
        **_LOOP,
        "agents.deep.td3": """TD3Agent.explore TD3Agent._choose TD3Agent._action_noise
            TD3Agent.critic_loss""",
    },
)
_MOST_INPUTS = 16  # of a trace, and as many outputs


def choose(agent: ContinuousAgent) -> Backend:
    check = CodeCheck(agent)
    backend = ContinuousBackend(check)
    backend.choose_tracer(agent, check)
    backend.is_sac = check.extends("agents.deep.sac", "SACAgent")
    path = SAC_LOOP if backend.is_sac else TD3_LOOP
    if backend.tracer and _is_plain(agent) and check.is_unchanged(path):
        from rlverdict.fast.envs.compiled_envs import may_compile
        from rlverdict.fast.envs.draws import function_addresses

        backend.has_loop = bool(function_addresses())
        backend.compiles_envs = agent.settings.compiled_env and may_compile(agent.envs, path, check)
    return backend


def _is_plain(agent: ContinuousAgent) -> bool:
    """Whether it plays and learns in the one way that the kernels know."""
    settings, actions = agent.settings, agent.env.action_space
    return (
        not (is_users(agent) or agent._has_users_network or vars(agent).get("bonus"))
        and agent.features.is_vector
        and settings.train_freq != "episode"
        and (len(actions.shape or ()), actions.dtype) == (1, np.float32)
        and not (settings.normalize or getattr(settings, "use_sde", False))
        and getattr(settings, "action_noise", None) in (None, "normal")
        and (settings.learning_rate_schedule == "constant" or bool(agent._budget.steps))
    )


class ContinuousBackend(TracingBackend):
    is_sac = has_loop = False

    def implementation(self, agent: Any) -> dict[str, str]:
        found = super().implementation(agent)
        return found | {"environment": "python"} if found["update"] == "torch" else found

    def collect(self, agent: Any, limit: Limit) -> None:
        if not (self.has_loop and self._collect_by_kernels(agent, limit)):
            agent._collect(limit)

    def _collect_by_kernels(self, agent: Any, limit: Limit) -> bool:
        """False as soon as something needs Python, such as a hook on a layer."""
        from rlverdict.fast.envs.compiled_envs import CompiledEnvs
        from rlverdict.fast.fused import continuous_loop as kernels

        history, replay = agent.history, agent.replay
        with CompiledEnvs(agent.envs) if self.compiles_envs else nullcontext() as compiled:
            while not history.reached(limit):
                end = min(limit.steps, (history.steps // LOG_INTERVAL + 1) * LOG_INTERVAL)
                if not (planned := self._plan(agent, end)):
                    return False
                loop, traces = planned
                replay.reserve(end - history.steps)
                try:
                    if compiled:
                        with compiled.block(limit, end - history.steps) as copies:
                            is_finite = kernels.run_steps(loop, replay.columns, copies)
                    else:
                        is_finite = _run_in_python(agent, loop, limit.or_sooner(Limit(steps=end)))
                finally:
                    replay.n_added, done = loop.counts[kernels.ADDED :].tolist()
                    for trace, numbers in zip(traces, loop.numbers[:done].tolist(), strict=False):
                        agent._count_update(trace.scalars(agent, numbers))
                if not is_finite:
                    raise Diverged(BAD_NETWORK_OUTPUTS)
                if history.steps % LOG_INTERVAL == 0:
                    agent._log_progress()
        return True

    def _plan(self, agent: Any, end: int) -> tuple[Any, list[Any]] | None:
        """The loop up to step `end`, and the trace of each of its updates."""
        from rlverdict.fast.envs.draws import source_of
        from rlverdict.fast.fused import continuous_loop as kernels
        from rlverdict.fast.fused.sampling import Sampler

        settings, tracer, sampler = agent.settings, self.tracer, Sampler(agent)
        assert tracer is not None
        observations = np.zeros((2, agent.features.size), np.float32)
        actor = tracer.forward_trace(agent, agent.policy_net, observations[:1])
        traces, inputs = _updates_until(agent, end, tracer, sampler.arrays)
        if not (actor.is_pure and all(map(_is_ours, set(traces)))):
            return None
        rows = {trace: _addresses(trace) for trace in set(traces)}
        space, noise = agent.env.action_space, getattr(settings, "action_noise", None)
        loop = kernels.Loop(
            settings.learning_starts,
            settings.train_freq,
            settings.updates_per_round,
            self.is_sac,
            float(settings.action_noise_std) if noise else -1.0,
            (*actor.program.entry, actor.inputs[0].ctypes.data, actor.output.ctypes.data),
            sampler.rule,
            source_of(agent.training_rng),
            np.array([agent.history.steps, agent.replay.n_added, 0]),
            observations,
            np.stack([space.low, space.low, space.low, space.high]),
            np.array([rows[trace] for trace in traces] or [[0]], np.int64),
            np.array(
                [(each + [0] * _MOST_INPUTS)[:_MOST_INPUTS] for each in inputs or [[]]], float
            ),
            sampler.scaling,
            sampler.draws,
            sampler.features,
            sampler.returns,
            sampler.places,
        )
        return loop, traces


def _updates_until(agent: Any, end: int, tracer: Any, batch: Any) -> tuple[list[Any], list[Any]]:
    """Each update's trace, and the numbers that it takes, such as the learning rate."""
    settings, history, traces, inputs = agent.settings, agent.history, [], []
    steps, n_updates, update = history.steps, agent.n_updates, agent.update
    first = (max(steps, settings.learning_starts) // settings.train_freq + 1) * settings.train_freq
    try:
        for history.steps in range(first, end + 1, settings.train_freq):
            for _ in range(settings.updates_per_round):
                traces.append(trace := tracer.step_trace(agent, update, batch))
                inputs.append([compute(agent) for compute, own in trace.computed if not own.ndim])
                agent.n_updates += 1
    finally:
        history.steps, agent.n_updates = steps, n_updates
    return traces, inputs


def _is_ours(trace: Any) -> bool:
    """Then its inputs are single floats, and normal draws."""
    is_plain = all(own.dtype == np.float32 for _, own in trace.computed)
    fits = trace.needs_no_torch and max(len(trace.computed), trace.output.size) <= _MOST_INPUTS
    return is_plain and fits and not trace.guards.users_code


def _addresses(trace: Any) -> list[int]:
    """A row of `Loop.traces`."""
    pairs = [(own.ctypes.data, own.size if own.ndim else 0) for _, own in trace.computed]
    pairs += [(0, 0)] * (_MOST_INPUTS - len(pairs))
    batch = [column.ctypes.data for column in trace.inputs]
    output = trace.output.ctypes.data, trace.output.size
    return [*trace.program.entry, *output, *batch, *(number for pair in pairs for number in pair)]


def _run_in_python(agent: Any, loop: Any, limit: Limit) -> bool:
    from rlverdict.fast.fused.continuous_loop import ACTION, act, learn

    env, history, columns = agent.env, agent.history, agent.replay.columns
    (observed, following), action = loop.observations, loop.actions[ACTION]
    while not history.reached(limit):
        observed[:], h = np.asarray(env.observe()).reshape(observed.shape), env.h
        if not act(loop):
            return False
        observation, reward, terminated, _, _ = env.step(action)
        following[:] = np.asarray(observation).reshape(observed.shape)
        learn(loop, columns, reward, terminated, h)
    return True
