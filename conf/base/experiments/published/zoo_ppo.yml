# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
description: PPO against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
envs:
  CartPole-v1: {id: CartPole-v1, budget: {steps: 100_000}}
  MountainCar-v0: {id: MountainCar-v0, budget: {steps: 1_000_000}}
  MountainCarContinuous-v0: {id: MountainCarContinuous-v0, budget: {steps: 20_000}}
  Pendulum-v1: {id: Pendulum-v1, budget: {steps: 100_000}}
agents:
  ppo:
    policy_kwargs: {deterministic: true}
    per_env:
      CartPole-v1:
        init_kwargs:
          n_envs: 8
          n_steps: 32
          batch_size: 256
          n_epochs: 20
          gamma: 0.98
          gae_lambda: 0.8
          learning_rate: 0.001
          learning_rate_schedule: linear
          clip_range_schedule: linear
      MountainCar-v0:
        init_kwargs: {n_envs: 16, n_steps: 16, n_epochs: 4, gae_lambda: 0.98, normalize: true}
      MountainCarContinuous-v0:
        init_kwargs:
          n_steps: 8
          batch_size: 256
          gamma: 0.9999
          gae_lambda: 0.9
          learning_rate: 7.77e-5
          clip_range: 0.1
          ent_coef: 0.00429
          vf_coef: 0.19
          max_grad_norm: 5
          normalize: true
          ortho_init: false
          use_sde: true
          log_std_init: -3.29
      Pendulum-v1:
        init_kwargs:
          {n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 0.001, use_sde: true, sde_sample_freq: 4}
statistics:
  reported:
    - {agent: ppo, env: CartPole-v1, mean: 500, n: 1, source: RL Zoo}
    - {agent: ppo, env: MountainCar-v0, mean: -110.423, n: 1, source: RL Zoo}
    - {agent: ppo, env: MountainCarContinuous-v0, mean: 88.343, n: 1, source: RL Zoo}
    - {agent: ppo, env: Pendulum-v1, mean: -172.225, n: 1, source: RL Zoo}
