# The protocol of Graves, Imani, Kumaraswamy and White (2023), with the step sizes that won their
# sweep; alpha_a was read from their plot. The figures are from their notebook, which gives no
# spread. A margin is a tenth of the published mean.
description: ACE against Off-PAC on Mountain Car, learning from a uniformly random policy
seed: 0
n_fit: 30
budget: {steps: 100_000}
eval_every: 1_000
n_sim: 50
eval_horizon: 1_000
train_env: {id: rlverdict/ClassicMountainCar-v0, name: MountainCar}
offpolicy: {behaviour: uniform, objectives: [episodic]}
global_init_kwargs: {gamma: 0.95, critic: tdrc, lambda_c: 0}
agents:
  off_pac:
    agent_class: ace
    init_kwargs: {eta: 0, alpha_a: 0.5, alpha_w: 0.5}
  ace_direct:
    agent_class: ace
    init_kwargs: {eta: 1, direct_f: true, alpha_a: 0.03125, alpha_w: 0.5, alpha_v: 0.0625}
  ace_trace:
    agent_class: ace
    init_kwargs: {eta: 1, alpha_a: 0.0078125, alpha_w: 0.25}
statistics:
  score: curve_average
  reported:
    - {agent: off_pac, mean: -153.6, sd: ours, n: 30, margin: 15.4, source: Graves et al.}
    - {agent: ace_direct, mean: -154.0, sd: ours, n: 30, margin: 15.4, source: Graves et al.}
    - {agent: ace_trace, mean: -311.5, sd: ours, n: 30, margin: 31.2, source: Graves et al.}
