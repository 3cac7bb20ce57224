# RL Zoo's settings, from memory, with a smaller network and budget.
description: Our DQN against Stable-Baselines3's on CartPole
seed: 0
n_fit: 10
budget: {steps: 40_000}
n_sim: 20
eval_every: 0
train_env: CartPole-v1
agents:
  dqn:
    agent_class: dqn
    init_kwargs:
      q_net_kwargs: {hidden_sizes: [64, 64], activation: relu}
  sb3_dqn:
    agent_class: stable_baselines3.DQN
    init_kwargs:
      policy_kwargs: {net_arch: [64, 64], activation_fn: torch.nn.ReLU}
global_init_kwargs:
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  gamma: 0.99
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  device: cpu
