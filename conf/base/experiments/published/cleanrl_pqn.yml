# The defaults of CleanRL's pqn.py, scored as its tables are.
# Its standard deviations have the divisor n = 3, so each is multiplied here by sqrt(3 / 2).
# The margin is a twentieth of the highest return. Unlike CleanRL's, ours bootstraps at a time limit.
description: PQN on CartPole against CleanRL's published runs
seed: 0
n_fit: 10
returns: training
last_episodes: 100
eval_every: 0
train_env: CartPole-v1
budget: {steps: 500_000}
agents: [pqn]  # our defaults are CleanRL's
statistics:
  reported:
    - {agent: pqn, mean: 495.13, sd: 8.44, n: 3, margin: 25, source: CleanRL}
