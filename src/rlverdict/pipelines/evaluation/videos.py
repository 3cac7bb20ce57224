"""One episode of each agent, as an animated GIF."""

import io
import math
from contextlib import closing

import gymnasium as gym
from PIL import Image

from rlverdict.common.errors import UserError, missing_extra
from rlverdict.common.names import labels
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.copies import loaded_policy
from rlverdict.engine.jobs.evaluate import chosen_policy
from rlverdict.engine.preflight import blaming
from rlverdict.engine.tabulate import Finished
from rlverdict.envs.masks import Mask
from rlverdict.store.run_store import StoredRun
from rlverdict.store.runs import Run

_MOST_FRAMES = 250
_LONGEST_SIDE = 480
_SHORTEST_FRAME_MS = 20  # browsers slow faster GIFs down


def check_can_draw(spec: EnvSpec) -> None:
    with blaming(("gif",), f"drawing {spec.label}"), closing(_drawable(spec)) as env:
        env.reset(seed=0)
        try:
            env.render()
        except gym.error.DependencyNotInstalled:
            raise missing_extra(f"Drawing {spec.label}", "render") from None


def gifs_of(finished: Finished) -> dict[str, bytes]:
    """The first evaluation episode of each group's first finished run, by file name."""
    firsts: dict[tuple[str, str], tuple[Run, StoredRun]] = {}
    for run, outcome in finished:
        if outcome.stored and not outcome.failure and run.group.is_built_here:
            firsts.setdefault((run.group.env, run.group.agent), (run, outcome.stored))
    envs, agents = labels({env for env, _ in firsts}), labels({agent for _, agent in firsts})
    return {f"{envs[e]}__{agents[a]}.gif": _gif(*first) for (e, a), first in firsts.items()}


def _drawable(spec: EnvSpec, seed: int = 0, trained: EnvSpec | None = None) -> gym.Env:
    env = spec.make(seed, for_scoring=True, trained=trained)
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        env.close()
        raise UserError(f"{spec.label} has no rgb_array render mode. Leave gif out.")
    if spec.id is None:
        env.unwrapped.render_mode = "rgb_array"
        return env
    env.close()
    return spec.make(seed, for_scoring=True, trained=trained, render_mode="rgb_array")


def _gif(run: Run, stored: StoredRun) -> bytes:
    spec = run.group.evaluation
    with (
        borrowed_globals(run.seed),
        closing(run.make_env()) as own,
        closing(_drawable(spec.env, run.env_seed, run.group.recipe.env)) as env,
        loaded_policy(chosen_policy(run, stored)[1], run, own) as agent,
    ):
        policy = rollouts.policy_of(agent, spec.policy_kwargs)
        seed = rollouts.seed_rollouts(agent, run.stream("evaluation"))
        horizon = rollouts.horizon_of(agent, env, spec)
        every, frames = math.ceil(horizon / _MOST_FRAMES), []

        def draw_then_act(observation: object, h: int, mask: Mask | None) -> object:
            if h % every == 0:
                frames.append(_frame(env))
            return policy(observation, h, mask)

        next(rollouts.Player(env, horizon).episodes(draw_then_act, seed))
        frames.append(_frame(env))
        ms = max(1000 * every / env.metadata.get("render_fps", 30), _SHORTEST_FRAME_MS)
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=ms, loop=0)
    return buffer.getvalue()


def _frame(env: gym.Env) -> Image.Image:
    image = Image.fromarray(env.render())  # type: ignore[arg-type]
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)
