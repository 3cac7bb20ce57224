# PQN with its authors' MinAtar settings (purejaxql), beside the DQN of Young and Tian (2019).
# It has DQN's budget and final epsilon, so that the two are scored alike.
# DQN's figure was read from a plot, and has no spread. The margin is a quarter of it.
description: PQN on MinAtar's Breakout against the published DQN
seed: 0
n_fit: 5
returns: training
last_episodes: 100
eval_every: 0
train_env: MinAtar/Breakout-v0
budget: {steps: 5_000_000}
agents:
  pqn:
    init_kwargs:
      encoder: minatar
      n_envs: 128
      n_steps: 32
      n_epochs: 2
      learning_rate: 0.0005
      exploration_fraction: 0.1
      exploration_final_eps: 0.1
statistics:
  reported:
    - {agent: pqn, mean: 10, sd: ours, n: 30, margin: 2.5, source: "MinAtar's DQN, from a plot"}
