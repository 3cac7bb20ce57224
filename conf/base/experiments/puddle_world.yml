# kedro run --pipeline=offpolicy --params experiment=puddle_world
description: ACE against Off-PAC on PuddleWorld, learning from a uniformly random policy
seed: 1
n_fit: 10
budget: {steps: 20_000}
eval_every: 2_000
n_sim: 10
eval_horizon: 1_000
train_env: {id: rlverdict/PuddleWorld-v0, name: PuddleWorld}
offpolicy:
  behaviour: uniform
  objectives: [episodic, excursions]
statistics: {score: curve_average}
global_init_kwargs: {gamma: 0.95}
agents:
  ace:
    agent_class: ace
    init_kwargs: {eta: 1}
    grid: &steps
      alpha_a: [0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03]
      alpha_w: [0.001, 0.01, 0.1, 1]
      lambda_c: [0, 0.75]
  off_pac:
    agent_class: ace
    init_kwargs: {eta: 0}
    grid: *steps
