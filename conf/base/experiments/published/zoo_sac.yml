# RL Zoo's classic-control results (benchmark.md), with the settings that each was trained with
# (config.yml in rl-trained-agents). Each figure is one run's final, deterministic policy.
description: SAC against RL Zoo's published runs
seed: 0
n_fit: 10
n_sim: 200
eval_every: 0
envs:
  Pendulum-v1: {id: Pendulum-v1, budget: {steps: 20_000}}
  MountainCarContinuous-v0: {id: MountainCarContinuous-v0, budget: {steps: 50_000}}
agents:
  sac:
    init_kwargs:
      use_sde: true
      policy_net_kwargs: {hidden_sizes: [64, 64]}
      q_net_kwargs: {hidden_sizes: [64, 64]}
    policy_kwargs: {deterministic: true}
    per_env:
      Pendulum-v1:  # The Zoo trained after each episode, which lasts 200 steps.
        init_kwargs: {learning_rate: 0.001, train_freq: 200, gradient_steps: -1, log_std_init: -2}
      MountainCarContinuous-v0:
        init_kwargs:
          batch_size: 512
          buffer_size: 50_000
          learning_starts: 0
          gamma: 0.9999
          tau: 0.01
          ent_coef: 0.1
          train_freq: 32
          gradient_steps: 32
          log_std_init: -3.67
statistics:
  reported:
    - {agent: sac, env: Pendulum-v1, mean: -156.995, n: 1, source: RL Zoo}
    - {agent: sac, env: MountainCarContinuous-v0, mean: 94.679, n: 1, source: RL Zoo}
