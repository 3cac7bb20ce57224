"""Training one run, from wherever the store left it.

The agent trains in short slices. Everything else happens between them, so none of it can
change what is learnt.
"""

import sys
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from rlverdict.agents.budget import Limit
from rlverdict.collectors.callback_runner import CallbackRunner
from rlverdict.collectors.callbacks import CallbackRecord
from rlverdict.collectors.dispatcher import Dispatcher
from rlverdict.common.randomness import (
    borrowed_globals,
    global_state,
    seed_globals,
    set_global_state,
)
from rlverdict.engine import building
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.actors import acting
from rlverdict.engine.jobs.copies import loaded_policy, scoring_envs
from rlverdict.engine.jobs.curves import thinned_curves
from rlverdict.engine.jobs.messages import CHECKPOINTED, Channel, Progress, Stopped
from rlverdict.engine.jobs.observers import build_callbacks, build_collectors
from rlverdict.engine.jobs.run_folder import RunFolder
from rlverdict.engine.policies import freeze
from rlverdict.envs.wrapper_state import learnt_by
from rlverdict.store.checkpoints import TrainingState
from rlverdict.store.runs import Run

_SLICE_SECONDS = 0.2
_CURVE_SECONDS = 2.0
_CLOCK_GROWTH = 1.1


class OutOfTime(Exception):
    """A run has used up its time limit."""


class Training:
    """Use as a context, which closes the environments and the collectors whatever happens."""

    def __init__(self, folder: RunFolder, channel: Channel) -> None:
        self.folder, self.channel = folder, channel
        self.run, self.group = folder.run, folder.run.group
        state = folder.resume() or _first_state(self.run)
        set_global_state(state.global_generators)
        self.agent, self.callbacks = state.agent, state.callbacks
        self.history = self.agent.history
        self.record = CallbackRecord(self.agent, self._evaluate_copy, self.history.episodes)
        self.record.wants_stop = folder.trace.stopped_early
        if self.group.budget is not None:
            self.agent.change_budget(self.group.budget)
        self._cleanup = ExitStack()
        self._compiling = folder.trace.compile_seconds or 0.0
        self._clock = list(folder.trace.clock)

    def __enter__(self) -> "Training":
        with ExitStack() as cleanup, self._observing():
            cleanup.callback(self.agent.close)
            collectors = build_collectors(self.group.collectors, self.folder.path, self.agent)
            self.collectors = Dispatcher(collectors, self.history)
            cleanup.callback(self.collectors.end_training)
            self.collectors.pre_training()
            self.callbacks.adopt(build_callbacks(self.group.callbacks), self.record)
            self._cleanup = cleanup.pop_all()
        self._started = time.monotonic() - self.folder.trace.seconds
        trace = self.folder.trace
        # An older checkpoint has no processor time, and a part must not pass for the whole.
        spent = trace.cpu_seconds if trace.steps else 0.0
        self._cpu_started = None if spent is None else time.process_time() - spent
        self._last_checkpoint = self._last_curves = self._last_progress = time.monotonic()
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.close()

    def finish(self) -> dict[str, Any]:
        """Train as far as the run asks, store its final policy, and return the fit statistics."""
        self.channel.send(Progress(0.0, self.history.steps))
        arguments = building.fit_arguments(self.agent, self.group.recipe)
        can_pause, reported = building.can_pause(type(self.agent)), None
        if can_pause:
            if self.group.n_actors and not learnt_by(self.agent.env.env):
                actors = acting(self.agent, self.group, self.channel, self.folder.recorder)
                self._cleanup.enter_context(actors)
            self._train_in_slices(arguments)
        else:
            reported = self._train_in_one_call(arguments)
        self._note_progress()
        trace, budget, until = self.folder.trace, self.group.budget, self.run.until
        self.folder.store_policy(self.agent, trace.spent if trace.stopped_early else until)
        is_trimmed = self.folder.trace.policies[-1].is_trimmed
        if can_pause or is_trimmed or (budget and until < budget.amount):
            self._checkpoint()  # from which a longer run can go on, and the whole agent is loaded
        statistics = reported if isinstance(reported, dict) else self.agent.fit_statistics()
        with self._observing():
            self.callbacks.end(self.record)
            self.collectors.relay()
        return statistics

    def _train_in_slices(self, arguments: dict[str, Any]) -> None:
        budget, history = self.group.budget, self.history
        assert budget is not None
        end, points = budget.limit(self.run.until), self.run.points
        every_steps = self.group.checkpoint.every_steps
        slice_steps = 256
        while not (history.reached(end) or self.record.wants_stop):
            before, spent, began = history.steps, history.spent(budget), time.monotonic()
            limit = end.or_sooner(Limit(steps=before + slice_steps))
            if (next_point := bisect_right(points, spent)) < len(points):
                limit = limit.or_sooner(budget.limit(points[next_point]))
            if every_steps:
                limit = limit.or_sooner(Limit(steps=(before // every_steps + 1) * every_steps))
            if self.callbacks.callbacks:
                limit = limit.or_sooner(Limit(episodes=history.episodes + 1))
                with self._observing():
                    self.callbacks.begin_episode(self.record)
            self._learn(self.agent.advance, limit, **arguments)
            if history.steps == before:
                raise RuntimeError("advance() took no step in self.env, so it would never finish.")
            rate = (history.steps - before) / max(time.monotonic() - began, 1e-6)
            slice_steps = max(1, min(8 * slice_steps, int(rate * _SLICE_SECONDS)))
            reading = self._read_clock()
            if not self._clock or reading[2] >= _CLOCK_GROWTH * self._clock[-1][2]:
                self._clock.append(reading)
            self._tell_observers()
            for point in points[next_point : bisect_right(points, history.spent(budget))]:
                self.folder.store_policy(self.agent, point)
            if every_steps and history.steps // every_steps > before // every_steps:
                self.record.wants_checkpoint = True
            if not history.reached(end):
                self._between_slices()

    def _train_in_one_call(self, arguments: dict[str, Any]) -> Any:
        budget, until, spent = self.group.budget, self.run.until, self.folder.trace.spent
        is_whole = budget is None or (spent == 0 and until == budget.amount)
        if budget and not is_whole and building.overrides(type(self.agent), "partial_fit"):
            fraction = (until - spent) / budget.amount
            reported = (
                self._learn(self.agent.partial_fit, fraction, **arguments) if fraction else None
            )
        else:
            reported = self._learn(self.agent.fit, **arguments) if spent == 0 else None
        self._tell_observers()
        self.folder.note(can_pause=False, spent=until)
        return reported

    def _learn(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            with _timing_compilation(self._compiled):
                return method(*args, **kwargs)
        except Exception:
            self.collectors.relay()  # the episodes before a crash are the ones worth reading
            raise

    def _compiled(self, seconds: float) -> None:
        """Only a worker's first run compiles, so that is not part of any agent's training."""
        self._compiling += seconds
        self._started += seconds

    def _read_clock(self) -> tuple[int, int, float]:
        return self.history.steps, self.history.episodes, round(time.monotonic() - self._started, 6)

    def _tell_observers(self) -> None:
        if self.callbacks.callbacks or self.collectors.collectors:
            with self._observing():
                self.callbacks.end_episodes(self.record)
                self.collectors.relay()

    def _observing(self) -> AbstractContextManager[None]:
        """What a collector or a callback draws must not change what is learnt."""
        return (
            borrowed_globals() if self.group.collectors or self.group.callbacks else nullcontext()
        )

    def _between_slices(self) -> None:
        now, limit = time.monotonic(), self.group.time_limit
        every_seconds = self.group.checkpoint.every_seconds
        is_late = limit is not None and now - self._started > limit
        is_stopping = self.channel.stop_requested()
        is_due = every_seconds is not None and now - self._last_checkpoint >= every_seconds
        if is_late or is_stopping or is_due or self.record.wants_checkpoint:
            self._checkpoint()
        if is_stopping:
            raise Stopped
        if is_late:
            raise OutOfTime(f"not finished after {limit:g} s; raise time_limit to let it go on")
        if now - self._last_progress >= _SLICE_SECONDS / 2:
            self._send_progress(now)

    def _send_progress(self, now: float) -> None:
        budget, history, curves = self.group.budget, self.history, None
        assert budget is not None
        if now - self._last_curves >= _CURVE_SECONDS:
            self._last_curves = now
            series = history.end_steps, history.returns, history.scalars
            curves = thinned_curves(budget, *series, is_finished=False)
        self._last_progress = now
        self.channel.send(Progress(history.spent(budget) / self.run.until, history.steps, curves))

    def _note_progress(self) -> None:
        budget, cpu_started = self.group.budget, self._cpu_started
        if budget and self.folder.trace.can_pause:
            self.folder.note(spent=self.history.spent(budget))
        self.folder.note(
            steps=self.history.steps,
            seconds=time.monotonic() - self._started,
            compile_seconds=self._compiling,
            cpu_seconds=None if cpu_started is None else time.process_time() - cpu_started,
            clock=list(self._clock),
            depends_on_budget=self.agent.has_read_budget,
            stopped_early=self.record.wants_stop and self.folder.trace.can_pause,
        )

    def _checkpoint(self) -> None:
        with self._observing():
            self.collectors.flush()
        self._note_progress()
        asked = [getattr(c, "max_ckpt_nums", 0) for c in self.callbacks.callbacks.values()]
        for env in self.agent.envs:
            env.learnt_by_wrappers = learnt_by(env.env, rewards_too=True)
        state = TrainingState(self.agent, self.callbacks, global_state())
        self.folder.checkpoint(state, keep=max([self.group.checkpoint.keep, *asked]))
        self._last_checkpoint, self.record.wants_checkpoint = time.monotonic(), False
        self.channel.send(CHECKPOINTED)

    def _evaluate_copy(self, n_sim: int, horizon: int | None = None) -> float:
        run, spec = self.run, self.group.evaluation
        if horizon:
            spec = spec.model_copy(update={"horizon": horizon, "whole_episodes": None})
        elif self.group.recipe.stopping_callbacks:
            self.folder.note(callback_horizon=[spec.horizon])
        with (
            borrowed_globals(),
            scoring_envs(run, self.group.recipe.env) as (own, env),
            loaded_policy(freeze(self.agent), run, own) as copy,
        ):
            seed = rollouts.seed_rollouts(copy, run.stream("callback", self.record.episode))
            player = rollouts.Player(env, rollouts.horizon_of(copy, env, spec))
            played = player.episodes(rollouts.policy_of(copy, {}), seed, n_sim)
            return sum(episode.total for episode in played) / n_sim


def _timing_compilation(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """Numba compiles or loads code under one lock. A deep agent may import it only as it trains."""
    if not {"numba", "torch"} & sys.modules.keys():
        return nullcontext()
    from numba.core.event import install_timer

    return install_timer("numba:compiler_lock", report)


def _first_state(run: Run) -> TrainingState:
    """A module that the constructors import comes too late to be seeded, or may reseed as it
    loads. The agent is then built again, as any later run in this process would build it."""
    group = run.group
    while True:
        absent = [name for name in ("torch", *group.identity.modules) if name not in sys.modules]
        seed_globals(run.seed)
        agent = building.build_agent(group.recipe, run.seed, group.budget, env_seed=run.env_seed)
        if not any(name in sys.modules for name in absent):
            return TrainingState(agent, CallbackRunner(), global_state())
        agent.close()
