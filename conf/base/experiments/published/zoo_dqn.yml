# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
description: DQN against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
envs:
  CartPole-v1: {id: CartPole-v1, budget: {steps: 50_000}}
  MountainCar-v0: {id: MountainCar-v0, budget: {steps: 120_000}}
agents:
  dqn:
    init_kwargs: {learning_starts: 1000, q_net_kwargs: {hidden_sizes: [256, 256]}}
    per_env:
      CartPole-v1:
        init_kwargs:
          learning_rate: 0.0023
          batch_size: 64
          buffer_size: 100_000
          train_freq: 256
          gradient_steps: 128
          target_update_interval: 10
          exploration_fraction: 0.16
          exploration_final_eps: 0.04
      MountainCar-v0:
        init_kwargs:
          learning_rate: 0.004
          batch_size: 128
          buffer_size: 10_000
          gamma: 0.98
          train_freq: 16
          gradient_steps: 8
          target_update_interval: 600
          exploration_fraction: 0.2
          exploration_final_eps: 0.07
statistics:
  reported:
    - {agent: dqn, env: CartPole-v1, mean: 500, n: 1, source: RL Zoo}
    - {agent: dqn, env: MountainCar-v0, mean: -100.849, n: 1, source: RL Zoo}
