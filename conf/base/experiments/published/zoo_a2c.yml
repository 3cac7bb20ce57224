# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
description: A2C against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
envs:
  CartPole-v1: {id: CartPole-v1, budget: {steps: 500_000}}
  MountainCar-v0: {id: MountainCar-v0, budget: {steps: 1_000_000}}
  MountainCarContinuous-v0: {id: MountainCarContinuous-v0, budget: {steps: 100_000}}
  Pendulum-v1: {id: Pendulum-v1, budget: {steps: 1_000_000}}
agents:
  a2c:
    policy_kwargs: {deterministic: true}
    per_env:
      CartPole-v1:
        init_kwargs: {n_envs: 8}
      MountainCar-v0:
        init_kwargs: {n_envs: 16, normalize: true}
      MountainCarContinuous-v0:
        init_kwargs:
          {n_envs: 4, n_steps: 100, normalize: true, ortho_init: false, use_sde: true, sde_sample_freq: 16}
      Pendulum-v1:
        init_kwargs:
          n_envs: 8
          n_steps: 8
          gae_lambda: 0.9
          learning_rate_schedule: linear
          vf_coef: 0.4
          normalize: true
          ortho_init: false
          use_sde: true
          log_std_init: -2
statistics:
  reported:
    - {agent: a2c, env: CartPole-v1, mean: 500, n: 1, source: RL Zoo}
    - {agent: a2c, env: MountainCar-v0, mean: -111.263, n: 1, source: RL Zoo}
    - {agent: a2c, env: MountainCarContinuous-v0, mean: 91.166, n: 1, source: RL Zoo}
    - {agent: a2c, env: Pendulum-v1, mean: -162.965, n: 1, source: RL Zoo}
