description: Optimistic exploration against epsilon-greedy Q-learning on a 5×10 grid
seed: 0
n_fit: 100
budget: {episodes: 10_000}
# The goal is 13 moves from the start, and pays 1 for every step spent on it.
train_env:
  id: rlverdict/GridWorld-v0
  params: {nrows: 5, ncols: 10, terminal_states: []}
global_init_kwargs: {horizon: 20}
agents:
  ucbvi:
    agent_class: ucbvi
    init_kwargs: {bonus_scale_factor: 0.1}
  ucbvi_real_time:
    agent_class: ucbvi
    init_kwargs: {bonus_scale_factor: 0.1, real_time_dp: true}
  optql:
    agent_class: optql
    init_kwargs: {bonus_scale_factor: 0.1}
  q_learning:
    agent_class: q_learning
