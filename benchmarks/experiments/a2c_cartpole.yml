# RL Zoo's settings, from memory, on a smaller budget.
description: Our A2C against Stable-Baselines3's on CartPole
seed: 0
n_fit: 10
budget: {steps: 80_000}
n_sim: 20
eval_every: 0
train_env: CartPole-v1
agents:
  a2c:
    agent_class: a2c
    init_kwargs: &settings {n_envs: 8, ent_coef: 0.0, device: cpu}
  sb3_a2c:
    agent_class: stable_baselines3.A2C
    init_kwargs: *settings
