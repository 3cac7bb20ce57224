# The defaults of CleanRL's td3_continuous_action.py, scored as its tables are.
# Its standard deviations have the divisor n = 3, so each is multiplied here by sqrt(3 / 2).
# The margin is a quarter of the published mean.
description: TD3 on Hopper against CleanRL's published runs
seed: 0
n_fit: 5
returns: training
last_episodes: 100
eval_every: 0
train_env: Hopper-v4
budget: {steps: 1_000_000}
agents:
  td3:
    init_kwargs:
      learning_rate: 0.0003
      learning_starts: 25_000
      action_noise: normal
      policy_net_kwargs: {hidden_sizes: [256, 256]}
      q_net_kwargs: {hidden_sizes: [256, 256]}
statistics:
  reported:
    - {agent: td3, mean: 3134.61, sd: 441.13, n: 3, margin: 784, source: CleanRL}
