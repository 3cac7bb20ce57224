"""The peers that `deep_speed` times. Each function gives steps per CPU second, and the seconds
spent compiling. A peer's own interpreter runs this file, so nothing of rlverdict's is imported.
"""

import json
import os
import sys
import time
from typing import Any

from benchmarks.deep_setups import SETUPS, Setup


def sb3_speed(setup: Setup, steps: int, library: str = "stable_baselines3") -> tuple[float, float]:
    """Of `learn`, with no Monitor, after the first updates. The peer keeps its plain network."""
    import gymnasium as gym
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    arguments = {"n_envs": 1, **setup.settings}
    for name in ("learning_rate", "clip_range"):
        if arguments.pop(f"{name}_schedule", None) == "linear":
            arguments[name] = lambda left, first=arguments[name]: left * first
    envs = DummyVecEnv([lambda: gym.make(setup.env)] * arguments.pop("n_envs"))
    envs = VecNormalize(envs) if arguments.pop("normalize", False) else envs
    network = {"net_arch": [setup.width] * 2}
    model = getattr(__import__(library), setup.algorithm.upper())(
        "MlpPolicy", envs, seed=0, device="cpu", policy_kwargs=network, **arguments
    )
    before = time.process_time()
    model.learn(200)
    start, first = time.process_time(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - first) / (time.process_time() - start), start - before


def sbx_speed(setup: Setup, steps: int) -> tuple[float, float]:
    return sb3_speed(setup, steps, "sbx")


def rltools_speed(setup: Setup, steps: int, blas: str) -> tuple[float, float]:
    """Its defaults are the setup's: two hidden layers of 64, batches of 100, a rate of 1e-3."""
    if blas != "MKL":
        os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
    import gymnasium as gym
    import rltools

    class Stretched(gym.ActionWrapper):
        """Gymnasium's `RescaleAction` does the same, and checks more."""

        def __init__(self, env: Any) -> None:
            super().__init__(env)
            self.high = env.action_space.high
            self.action_space = gym.spaces.Box(-1, 1, self.high.shape)

        def action(self, action: Any) -> Any:
            return action * self.high

    def make() -> Any:
        env = Stretched(gym.make(setup.env))
        env.reset(seed=0)
        return env

    before = time.monotonic()
    name = f"{blas.replace(' ', '_')}_{steps}"
    module = getattr(rltools, setup.algorithm.upper())(
        make, enable_evaluation=False, STEP_LIMIT=steps, interface_name=name
    )
    compiling, speeds = time.monotonic() - before, []
    for _ in range(2):
        state, start = module.State(0), time.process_time()
        while not state.step():
            pass
        speeds.append((steps - setup.idle_steps) / (time.process_time() - start))
    return max(speeds), compiling


def bare_speed(setup: Setup, steps: int) -> tuple[float, float]:
    """The environment alone, on random actions that are drawn beforehand."""
    import gymnasium as gym

    env = gym.make(setup.env)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    start = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.process_time() - start), 0


def rejax_speed(setup: Setup, steps: int, n_seeds: int) -> tuple[float, float]:
    """Of all seeds together, with no evaluation.

    rejax has no schedules, so its learning rate and clip range stay at their first values.
    """
    import jax
    from rejax import PPO

    settings = setup.settings
    size = settings["n_envs"] * settings["n_steps"]
    steps = max(1, steps // n_seeds // size) * size
    algorithm = PPO.create(
        env=setup.env,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (setup.width,) * 2},
        num_envs=settings["n_envs"],
        num_steps=settings["n_steps"],
        num_epochs=settings["n_epochs"],
        num_minibatches=size // settings["batch_size"],
        learning_rate=settings["learning_rate"],
        gamma=settings["gamma"],
        gae_lambda=settings["gae_lambda"],
        clip_eps=settings["clip_range"],
        ent_coef=0.0,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: None)

    def train(key: Any) -> Any:
        state, _ = algorithm.train(key)
        return state.global_step, state.actor_ts.params, state.critic_ts.params

    keys = jax.random.split(jax.random.PRNGKey(0), n_seeds)
    function, argument = (jax.vmap(train), keys) if n_seeds > 1 else (train, keys[0])
    start = time.process_time()
    program = jax.jit(function).lower(argument).compile()
    compiling, speeds = time.process_time() - start, []
    for _ in range(2):
        start = time.process_time()
        taken, *_ = jax.block_until_ready(program(argument))
        seconds = time.process_time() - start
        speeds.append(int(taken.sum()) / seconds)
    return max(speeds), compiling


if __name__ == "__main__":
    peer, name, *rest = json.loads(sys.argv[1])
    print(json.dumps(globals()[f"{peer}_speed"](SETUPS[name], *rest)), flush=True)
    os._exit(0)  # RLtools frees its environments after the interpreter has ended.
