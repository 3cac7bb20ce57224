description: PPO with and without an exploration bonus, where a small reward hides a large one
seed: 0
n_fit: 16
budget: {episodes: 2_000}
# A wide bump of height 0.1 reaches the start. A narrow one of height 1 lies the other way.
train_env:
  id: rlverdict/BallBenchmark-v0
  params: {level: 4}
global_init_kwargs:
  horizon: 30
  n_steps: 480
  batch_size: 240
  k_epochs: 10
  learning_rate: 3.0e-3
agents:
  ppo:
    agent_class: ppo
  ppo_bonus:
    agent_class: ppo
    init_kwargs:
      use_bonus: true
      uncertainty_estimator_kwargs:
        uncertainty_estimator_fn: discrete_counter
        uncertainty_estimator_kwargs: {n_bins_obs: 20}
