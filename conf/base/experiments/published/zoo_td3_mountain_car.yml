# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
# Stable-Baselines3's TD3 then had minibatches of 100, and trained after each episode.
description: TD3 on MountainCarContinuous against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
train_env: MountainCarContinuous-v0
budget: {steps: 300_000}
agents:
  td3:
    init_kwargs:
      batch_size: 100
      train_freq: episode
      gradient_steps: -1
      action_noise: ornstein_uhlenbeck
      action_noise_std: 0.5
    policy_kwargs: {deterministic: true}
statistics:
  reported:
    - {agent: td3, mean: 93.483, n: 1, source: RL Zoo}
