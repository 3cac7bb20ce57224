description: Two learners, each tuned on the same budget
seed: 42
n_fit: 10
budget: {episodes: 300}
train_env: {id: rlverdict/GridWorld-v0}
horizon: 30
tuning: {n_trials: 24}
agents:
  q_learning: {agent_class: q_learning}
  optql: {agent_class: optql}
