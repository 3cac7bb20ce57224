"""`n_actors`: a run's copies of the environment, shared out among processes of their own."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium as gym

from rlverdict.agents.base import Agent
from rlverdict.agents.training_env import returned
from rlverdict.common.errors import UserError
from rlverdict.common.randomness import global_state, has_drawn_since
from rlverdict.engine import building
from rlverdict.engine.jobs import in_actor
from rlverdict.engine.jobs.messages import ActorProcess, Channel, Died
from rlverdict.envs.wrapper_state import learnt_by
from rlverdict.fast.distant_env import Call, DistantEnv, whole_pickle
from rlverdict.store.inputs.recorder import Recorder
from rlverdict.store.runs import RunGroup

_SECONDS_TO_CLOSE = 5


def actors_wanted(group: RunGroup) -> int:
    """At most this many are started, as far as the agent's class tells."""
    if group.n_actors and hasattr(building.agent_class_of(group.recipe), "copies_for_actors"):
        return group.n_actors
    return 0


def actor_cautions(group: RunGroup, agent: Agent) -> list[str]:
    n_copies = getattr(agent, "copies_for_actors", None)
    if group.n_actors and n_copies and learnt_by(agent.env.env):
        cure = "Use `normalize: true` in its place."
        return [f"n_actors has no effect, since a wrapper learns from the observations. {cure}"]
    if not group.n_actors or (n_copies or 0) >= group.n_actors:
        return []
    if n_copies is None:
        return ["n_actors has no effect, since only our PPO and A2C can use actors."]
    if n_copies == 0:
        return ["n_actors has no effect, since this environment is compiled, which is faster."]
    return [f"n_envs = {n_copies} leaves some of {group.n_actors} actors without work. Raise it."]


@contextmanager
def acting(agent: Agent, group: RunGroup, channel: Channel, recorder: Recorder) -> Iterator[None]:
    """Move the agent's environments into actors, which end with the block."""
    n_copies = getattr(agent, "copies_for_actors", 0)
    with ExitStack() as started:
        actors = [
            started.enter_context(closing(channel.start_actor()))
            for _ in range(min(group.n_actors, n_copies))
        ]
        team = _Team(actors, recorder)
        started.callback(team.dismiss)
        # One for each actor at a time: a simulator may be too large or scarce to have each twice.
        for first in range(0, n_copies, group.n_actors):
            copies = range(first, min(first + group.n_actors, n_copies))
            for copy in copies:
                _hand_over(agent, copy, team, group)
            for copy in copies:
                returned(team.answer(team.actor_of(copy)))
        yield


def _hand_over(agent: Agent, copy: int, team: "_Team", group: RunGroup) -> None:
    before = global_state()
    training_env = agent.envs[copy] if copy < len(agent.envs) else agent.add_env()
    with closing(training_env.env) as env:
        try:
            make: Callable[[], gym.Env] = partial(pickle.loads, whole_pickle(env))
        except Exception:  # nor was it in any checkpoint, so it is as good as new
            if has_drawn_since(before):
                raise UserError(in_actor.DRAWS_GLOBALLY) from None
            make = agent.env_factory
        training_env.env = DistantEnv(env, copy, team.ask)
    code = group.identity, group.overrides, team.recorder.project
    team.actor_of(copy).ask(partial(in_actor.adopt, copy, make, *code))


class _Team:
    def __init__(self, actors: list[ActorProcess], recorder: Recorder) -> None:
        self._actors, self.recorder = actors, recorder

    def actor_of(self, copy: int) -> ActorProcess:
        return self._actors[copy % len(self._actors)]

    def ask(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        shares: dict[ActorProcess, dict[int, Call]] = {}
        for copy, call in calls.items():
            shares.setdefault(self.actor_of(copy), {})[copy] = call
        for actor, share in shares.items():
            actor.ask(partial(in_actor.serve, share))
        answers: dict[int, Any] = {}
        for actor in shares:
            own, said, inputs = self.answer(actor)
            self.recorder.from_actors[id(actor)] = inputs
            answers |= own
            for text in said:
                warnings.warn(text, stacklevel=1)
        return answers

    def answer(self, actor: ActorProcess) -> Any:
        try:
            return actor.answer()
        except Died as death:
            self._actors.remove(actor)
            raise type(death)(f"an actor ended ({death})") from None

    def dismiss(self) -> None:
        """Let the environments close, though not at any length: one may be stuck in a step."""
        for actor in self._actors:
            actor.ask(in_actor.close_all)
        for actor in self._actors:
            with suppress(Died, TimeoutError):
                while actor.answer(_SECONDS_TO_CLOSE) is not None:  # a late answer to a step
                    pass
