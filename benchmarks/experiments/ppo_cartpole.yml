# RL Zoo's settings and budget, from memory.
description: Our PPO against Stable-Baselines3's on CartPole
seed: 0
n_fit: 10
budget: {steps: 100_000}
n_sim: 20
eval_every: 0
train_env: CartPole-v1
agents:
  ppo:
    agent_class: ppo
    init_kwargs: &settings
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      ent_coef: 0.0
      learning_rate: 1.0e-3
      learning_rate_schedule: linear
      clip_range: 0.2
      clip_range_schedule: linear
      device: cpu
  sb3_ppo:
    agent_class: stable_baselines3.PPO
    init_kwargs: *settings
