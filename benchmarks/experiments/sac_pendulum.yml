# RL Zoo's settings, from memory, with smaller networks and a smaller budget.
description: Our SAC against Stable-Baselines3's on Pendulum
seed: 0
n_fit: 5
budget: {steps: 7000}
n_sim: 20
eval_every: 0
train_env: Pendulum-v1
agents:
  sac:
    agent_class: sac
    init_kwargs:
      policy_net_kwargs: {hidden_sizes: [64, 64], activation: relu}
      q_net_kwargs: {hidden_sizes: [64, 64], activation: relu}
  sb3_sac:
    agent_class: stable_baselines3.SAC
    init_kwargs:
      policy_kwargs: {net_arch: [64, 64], activation_fn: torch.nn.ReLU}
global_init_kwargs: {learning_rate: 1.0e-3, device: cpu}
