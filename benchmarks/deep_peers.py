"""Stable-Baselines3 and rejax on CartPole-v1, for `deep_speed`. Settings have SB3's names.

rejax's own interpreter runs this file, so nothing of rlverdict's is imported.
"""

import json
import sys
import time
from typing import Any

ENV, HIDDEN = "CartPole-v1", (64, 64)


def sb3_speed(algorithm: str, settings: dict[str, Any], steps: int) -> float:
    """Steps per CPU second of `learn`, with no Monitor, after a first model has warmed torch up."""
    import gymnasium as gym
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv

    def build() -> Any:
        arguments = {"n_envs": 1, **settings}
        for name in ("learning_rate", "clip_range"):
            if arguments.pop(f"{name}_schedule", None) == "linear":
                arguments[name] = lambda left, first=arguments[name]: left * first
        envs = DummyVecEnv([lambda: gym.make(ENV)] * arguments.pop("n_envs"))
        network = {"net_arch": list(HIDDEN)}
        return getattr(stable_baselines3, algorithm.upper())(
            "MlpPolicy", envs, seed=0, device="cpu", policy_kwargs=network, **arguments
        )

    build().learn(200)
    model = build()
    start = time.process_time()
    model.learn(steps)
    return model.num_timesteps / (time.process_time() - start)


def rejax_speed(settings: dict[str, Any], steps: int, n_seeds: int) -> tuple[float, float]:
    """Steps of all seeds per CPU second, with no evaluation, and the seconds spent compiling.

    rejax has no schedules, so its learning rate and clip range stay at their first values.
    """
    import jax
    from rejax import PPO

    size = settings["n_envs"] * settings["n_steps"]
    steps = max(1, steps // n_seeds // size) * size
    algorithm = PPO.create(
        env=ENV,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": HIDDEN},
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
    print(json.dumps(rejax_speed(*json.loads(sys.argv[1]))))
