description: LSVI-UCB against random exploration, with value iteration as the optimum
seed: 0
n_fit: 50
budget: {episodes: 2_000}
# The goal is 13 moves from the start, and pays 1 for every step spent on it.
train_env:
  id: rlverdict/GridWorld-v0
  params: {nrows: 5, ncols: 10, terminal_states: []}
global_init_kwargs: {horizon: 20, gamma: 1}
agents:
  lsvi_ucb:
    agent_class: lsvi_ucb
    init_kwargs:
      feature_map_fn: rlverdict.agents.linear.features.OneHotFeatures
      bonus_scale_factor: 0.1
  lsvi_random:
    agent_class: lsvi_ucb
    init_kwargs:
      feature_map_fn: rlverdict.agents.linear.features.OneHotFeatures
      bonus_scale_factor: 0  # no bonus: it explores uniformly at random
  value_iteration:
    agent_class: value_iteration
