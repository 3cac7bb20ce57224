# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
# Stable-Baselines3's TD3 then had minibatches of 100, and trained after each episode.
description: TD3 on Pendulum against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
train_env: Pendulum-v1
budget: {steps: 20_000}
agents:
  td3:
    init_kwargs:
      batch_size: 100
      buffer_size: 200_000
      learning_starts: 10_000
      gamma: 0.98
      train_freq: 200  # one episode
      gradient_steps: -1
      action_noise: normal
    policy_kwargs: {deterministic: true}
statistics:
  reported:
    - {agent: td3, mean: -151.855, n: 1, source: RL Zoo}
