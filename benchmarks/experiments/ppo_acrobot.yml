# RL Zoo's settings, from memory, on a smaller budget.
description: Our PPO against Stable-Baselines3's on Acrobot
seed: 0
n_fit: 10
budget: {steps: 65_536}
n_sim: 20
eval_every: 0
train_env: Acrobot-v1
agents:
  ppo:
    agent_class: ppo
    init_kwargs: {normalize: true}
  sb3_ppo:
    agent_class: stable_baselines3.PPO
    train_env:
      id: Acrobot-v1
      wrappers: [stable_baselines3.common.vec_env.VecNormalize]
global_init_kwargs:
  n_envs: 16
  n_steps: 256
  n_epochs: 4
  gamma: 0.99
  gae_lambda: 0.94
  ent_coef: 0.0
  device: cpu
