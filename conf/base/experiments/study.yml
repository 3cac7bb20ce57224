# Needs the sb3 extra. docs/study.md explains the design and shows the result.
description: PPO, A2C, DQN and Stable-Baselines3's PPO after 32,768 steps of classic control
seed: 0
n_fit: auto
budget: {steps: 32_768}
n_sim: 10
n_sim_curve: 2
eval_every: 4_096
statistics: {batch_size: 5, looks: 4, min_gap: 0.1}
tuning: {n_trials: 16, n_fit: 1, n_sim: 3, n_finalists: 3, n_confirm: 2}

# 0 is a random policy's return. 1 is Gymnasium's threshold for "solved"; Pendulum has none.
envs:
  CartPole: {id: CartPole-v1, normalise: {low: 22, high: 475}}
  Acrobot: {id: Acrobot-v1, normalise: {low: -499, high: -100}}
  Pendulum:
    id: Pendulum-v1
    wrappers: [{gymnasium.wrappers.DiscretizeAction: {bins: 5}}] # DQN needs discrete actions
    normalise: {low: -1227, high: -200}

x-common: &common
  learning_rate: {low: 3e-4, high: 1e-2, log: true}
  gamma: [0.9, 0.95, 0.99]
agents:
  ppo: &ppo
    agent_class: ppo
    init_kwargs: {n_envs: 8, batch_size: 256}
    search: {<<: *common, n_steps: [32, 128], n_epochs: [4, 10]}
  sb3_ppo:
    <<: *ppo
    agent_class: stable_baselines3.PPO
  a2c:
    init_kwargs: {n_envs: 8}
    search: {<<: *common, n_steps: [5, 16], normalize_advantage: [false, true]}
  dqn:
    init_kwargs: {batch_size: 64, learning_starts: 1_000, exploration_fraction: 0.2}
    search: {<<: *common, n_steps: [1, 3], target_update_interval: [100, 500]}
  random: {tune: false}
