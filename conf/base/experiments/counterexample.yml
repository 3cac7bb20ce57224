# kedro run --pipeline=offpolicy --params experiment=counterexample
description: >-
  On three states, two of which the actor cannot tell apart, the true gradient (eta = 1) climbs
  to 1.25 while Off-PAC (eta = 0) falls to 0.875
seed: 1
n_fit: 10
budget: {steps: 20_000}
eval_every: 500
train_env: {id: rlverdict/Counterexample-v0, name: Counterexample}
offpolicy:
  behaviour: [0.25, 0.75]
  objectives: [excursions]
  n_excursions: 10_000
  excursion_spacing: 2
global_init_kwargs:
  alpha_a: 0.1
  gamma: 1
  critic: exact
  actor_groups: [0, 1, 1]
  initial_policy: [0.9, 0.1]
agents:
  eta=1: {agent_class: ace, init_kwargs: {eta: 1}}
  eta=0: {agent_class: ace, init_kwargs: {eta: 0}}
