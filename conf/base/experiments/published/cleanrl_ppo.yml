# The defaults of CleanRL's ppo_continuous_action.py, scored as its tables are.
# Its standard deviations have the divisor n = 3, so each is multiplied here by sqrt(3 / 2).
# A margin is a quarter of the published mean.
# Unlike CleanRL's, our PPO does not clip the value loss, and it bootstraps at a time limit.
description: PPO on MuJoCo against CleanRL's published runs
seed: 0
n_fit: 5
returns: training
last_episodes: 100
eval_every: 0
envs: [Hopper-v4, HalfCheetah-v4, Walker2d-v4]
budget: {steps: 1_000_000}
agents:
  ppo:
    init_kwargs:
      learning_rate_schedule: linear
      vf_coef: 0.25  # CleanRL weighs half the squared error by 0.5
      normalize: true
statistics:
  reported:
    - {agent: ppo, env: Hopper-v4, mean: 2382.86, sd: 332.81, n: 3, margin: 596, source: &source "CleanRL, with value clipping"}
    - {agent: ppo, env: HalfCheetah-v4, mean: 1442.64, sd: 56.38, n: 3, margin: 361, source: *source}
    - {agent: ppo, env: Walker2d-v4, mean: 2287.95, sd: 700.28, n: 3, margin: 572, source: *source}
