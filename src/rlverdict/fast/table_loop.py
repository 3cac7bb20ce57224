"""The compiled episode loop, which replaces the Python one on a tabular environment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.backend import Backend
from rlverdict.agents.budget import Limit
from rlverdict.agents.compiled_learner import Algorithm, CompiledLearner
from rlverdict.agents.training_env import TrainingEnv
from rlverdict.envs.layers import layers
from rlverdict.envs.table_sampler import simulated_by_table
from rlverdict.envs.tables import TransitionTable, read_table
from rlverdict.fast.handover import episode_cut, hand_back
from rlverdict.fast.replaced import SHARED_LOOP, CodeCheck, FastPath
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]

# Enough to hide the cost of a call, and few enough for Ctrl-C to be noticed.
_BLOCK_STEPS = 2**15

LOOP = FastPath(
    "the compiled loop",
    {
        "agents.compiled_learner": """CompiledLearner.act CompiledLearner.learn
            CompiledLearner.end_episode CompiledLearner._collect CompiledLearner._training_stage""",
        **SHARED_LOOP,
    },
)


def choose(agent: CompiledLearner) -> Backend:
    is_indexed = agent._n_stages in (None, agent.horizon) and agent._n_states > 0
    if not (is_indexed and _is_unwatched_table(agent.env)):
        return Backend()
    check = CodeCheck(agent)
    return TableBackend() if check.allows(LOOP) else Backend(check.cautions)


class TableBackend(Backend):
    """A tabular agent learns at every step, so `collect` holds its updates too."""

    def collect(self, agent: CompiledLearner, limit: Limit) -> None:
        algorithm, history = agent._algorithm, agent.history
        loop, rng = loop_of(algorithm), agent.rng if agent._acts_at_random else None
        while not history.reached(limit):
            block = play_block(loop, agent._memory, agent.env, limit, rng)
            if algorithm.figure and len(block.end_steps):
                history.add_scalars(algorithm.figure, block.end_steps, block.figures)
            agent._after_learning(block.is_full)


class Block(NamedTuple):
    """The episodes that ended in one call of a loop, and whether the agent's memory is full."""

    end_steps: NDArray[np.int64]
    figures: Floats
    is_full: bool


class Position(NamedTuple):
    """Where play stands. `h` and `episode_return` are the last episode's until the next reset."""

    is_playing: bool
    state: int
    h: int
    episode_return: float


class Rules(NamedTuple):
    table: TransitionTable
    starts: NDArray[np.int64]
    start_bounds: Floats  # running sums of the starts' probabilities
    cut: int  # the length at which an episode is truncated


class Episodes(NamedTuple):
    end_steps: NDArray[np.int64]
    returns: Floats
    lengths: NDArray[np.int64]
    figures: Floats


@compiled
def _draw_start(rules: Rules, draw: float) -> int:
    low, high = 0, len(rules.starts) - 1
    while low < high:
        middle = (low + high) // 2
        if rules.start_bounds[middle] > draw:
            high = middle
        else:
            low = middle + 1
    return rules.starts[low]


@compiled
def _draw_outcome(table: TransitionTable, state: int, action: int, draw: float) -> int:
    pair = state * table.n_actions + action
    outcome, last = table.row_start[pair], table.row_start[pair + 1] - 1
    bound = table.probability[outcome]
    while outcome < last and bound <= draw:
        outcome += 1
        bound += table.probability[outcome]
    return outcome


def loop_of(algorithm: Algorithm) -> Callable[..., Any]:
    return episode_loop(algorithm.act, algorithm.learn, algorithm.end_episode)


@lru_cache(maxsize=64)
def episode_loop(
    act: Callable[..., int], learn: Callable[..., bool], end_episode: Callable[..., float]
) -> Callable[..., Any]:
    """The loop compiled around one algorithm. Each reset and each step uses one of `env_draws`,
    and each step one of `own_draws`; it stops when those, `ended` or the memory run out."""

    @compiled
    def play(
        memory: Any,
        rules: Rules,
        position: Position,
        env_draws: Floats,
        own_draws: Floats,
        ended: Episodes,
    ) -> tuple[Any, ...]:
        table = rules.table
        is_playing, state, h, episode_return = position
        draws, steps, episodes, is_full = 0, 0, 0, False
        while draws < len(env_draws) and steps < len(own_draws):
            draw = env_draws[draws]
            draws += 1
            if not is_playing:
                is_playing, state, h, episode_return = True, _draw_start(rules, draw), 0, 0.0
                continue
            action = act(memory, state, h, own_draws[steps])
            outcome = _draw_outcome(table, state, action, draw)
            reward, following = table.reward[outcome], table.next_state[outcome]
            terminated = table.terminated[outcome]
            is_full = learn(memory, state, action, reward, following, terminated, h)
            state, h, steps = following, h + 1, steps + 1
            episode_return += reward
            if terminated or h == rules.cut:
                is_playing = False
                ended.end_steps[episodes], ended.lengths[episodes] = steps, h
                ended.returns[episodes] = episode_return
                ended.figures[episodes] = end_episode(memory)
                episodes += 1
            if is_full or episodes == len(ended.returns):
                break
        return Position(is_playing, state, h, episode_return), draws, steps, episodes, is_full

    return play


def _is_unwatched_table(env: TrainingEnv) -> bool:
    """Whether `env` is a table, and nobody is watching its single steps."""
    recorder = gym.wrappers.RecordEpisodeStatistics
    return (
        env.history.step_records is None
        and not any(isinstance(layer, recorder) for layer in layers(env.env))
        and simulated_by_table(env.env)
    )


def play_block(
    loop: Callable[..., Any],
    memory: Any,
    env: TrainingEnv,
    limit: Limit,
    rng: np.random.Generator | None,
) -> Block:
    """Play towards `limit`, leaving `env`, its history and `rng` as the Python loop would."""
    history, rules = env.history, _rules(env)
    max_episodes = min(limit.episodes - history.episodes, _BLOCK_STEPS)
    max_steps = min(limit.steps - history.steps, max_episodes * rules.cut, _BLOCK_STEPS)
    # A real reset seeds a new environment, and tells its wrappers that play has begun.
    position = Position(True, int(env.observe()), env.h, env.episode_return)
    ended = Episodes(*(np.empty(max_episodes, kind) for kind in (np.int64, float) * 2))
    with _borrowed(env.env.np_random, max_steps) as env_draws, _borrowed(rng, max_steps) as own:
        position, env_draws.used, own.used, episodes, is_full = loop(
            memory, rules, position, env_draws.values, own.values, ended
        )
    end_steps = history.steps + ended.end_steps[:episodes]
    history.steps += own.used
    history.add_episodes(end_steps, ended.returns[:episodes], ended.lengths[:episodes])
    is_playing, state, h, episode_return = position
    hand_back(env, state, state if is_playing else None, h, episode_return)
    return Block(end_steps, ended.figures[:episodes], is_full)


def _rules(env: TrainingEnv) -> Rules:
    table = cast(TransitionTable, read_table(env.env))
    starts = np.flatnonzero(table.initial)
    return Rules(table, starts, np.cumsum(table.initial[starts]), episode_cut(env))


class _Draws:
    def __init__(self, values: Floats) -> None:
        self.values, self.used = values, 0


@contextmanager
def _borrowed(rng: np.random.Generator | None, count: int) -> Iterator[_Draws]:
    """The next `count` uniform numbers of `rng`, which ends up just past those that were used."""
    if rng is None:
        yield _Draws(np.zeros(count))
        return
    state = rng.bit_generator.state
    draws = _Draws(rng.random(count))
    yield draws
    if draws.used < count:
        rng.bit_generator.state = state
        rng.random(draws.used)
