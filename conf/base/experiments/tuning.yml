description: Two learners, each tuned on the same budget and then retrained on fresh seeds
seed: 0
n_fit: 20
budget: {episodes: 1_000}
# The goal pays 1 for every step spent on it.
train_env:
  id: rlverdict/GridWorld-v0
  params: {terminal_states: []}
horizon: 15
tuning: {n_trials: 24, n_fit: 2}
agents:
  q_learning:
    agent_class: q_learning
    search:
      learning_rate: {low: 0.01, high: 1, log: true}
      epsilon: {low: 0.01, high: 1}
      gamma: [0.9, 0.99]
  optql:
    agent_class: optql  # no search: its class's own space is used
