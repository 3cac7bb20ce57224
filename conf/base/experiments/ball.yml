description: Exploration on continuous states, against a planner that may sample anywhere
seed: 0
n_fit: 8
budget: {episodes: 2_000}
train_env:
  id: rlverdict/BallBenchmark-v0
  params: {level: 1}
global_init_kwargs: {horizon: 30}
agents:
  # With gamma near 1 these two go on repeating a tried action for long before they try another.
  rs_ucbvi:
    agent_class: rs_ucbvi
    init_kwargs: {gamma: 0.9, min_dist: 0.05, bonus_scale_factor: 0.1}
  rs_kernel_ucbvi:
    agent_class: rs_kernel_ucbvi
    init_kwargs: {gamma: 0.9, min_dist: 0.05, bonus_scale_factor: 0.1, bandwidth: 0.1}
  adaptive_ql:
    agent_class: adaptive_ql
    init_kwargs: {bonus_scale_factor: 0.1}
  ppo:
    agent_class: ppo
    init_kwargs: {n_steps: 480, batch_size: 240, k_epochs: 4, learning_rate: 1.0e-3}
  mbqvi:
    agent_class: mbqvi
    init_kwargs: {gamma: 1, n_samples: 20}
    train_env: &discretised
      id: rlverdict/BallBenchmark-v0
      params: {level: 1}
      wrappers: [{constructor: rlverdict.envs.DiscretizeStateWrapper, params: {n_bins: 20}}]
    eval_env: *discretised
