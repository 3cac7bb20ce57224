# Needs the sb3 extra.
description: Stable-Baselines3's PPO and sb3-contrib's TRPO against our PPO on CartPole
seed: 42
n_fit: 5
budget: {steps: 20_000}
train_env: CartPole-v1
agents:
  ppo:
    agent_class: ppo
    init_kwargs: &ppo
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      learning_rate: 1.0e-3
      learning_rate_schedule: linear
  sb3_ppo:
    agent_class: stable_baselines3.PPO
    init_kwargs: *ppo
  sb3_trpo:
    agent_class: sb3_contrib.TRPO
    init_kwargs:
      n_envs: 2
      n_steps: 512
      policy_kwargs: {net_arch: [64, 64], activation_fn: torch.nn.Tanh}
