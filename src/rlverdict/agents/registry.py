"""The built-in agents by short name. Nothing here imports them, so torch and Numba stay out of
commands that train nothing."""

BUILT_IN_AGENTS = {
    "random": "rlverdict.agents.random_agent.RandomAgent",
    "value_iteration": "rlverdict.agents.tabular.value_iteration.ValueIterationAgent",
    "q_learning": "rlverdict.agents.tabular.q_learning.QLearningAgent",
    "mbqvi": "rlverdict.agents.tabular.mbqvi.MBQVIAgent",
    "ucbvi": "rlverdict.agents.tabular.ucbvi.UCBVIAgent",
    "optql": "rlverdict.agents.tabular.optql.OptQLAgent",
    "lsvi_ucb": "rlverdict.agents.linear.lsvi_ucb.LSVIUCBAgent",
    "rs_ucbvi": "rlverdict.agents.metric.rs_ucbvi.RSUCBVIAgent",
    "rs_kernel_ucbvi": "rlverdict.agents.metric.rs_kernel_ucbvi.RSKernelUCBVIAgent",
    "adaptive_ql": "rlverdict.agents.metric.adaptive_ql.AdaptiveQLAgent",
    "ppo": "rlverdict.agents.deep.ppo.PPOAgent",
    "a2c": "rlverdict.agents.deep.a2c.A2CAgent",
    "dqn": "rlverdict.agents.deep.dqn.DQNAgent",
    "pqn": "rlverdict.agents.deep.pqn.PQNAgent",
    "sac": "rlverdict.agents.deep.sac.SACAgent",
    "td3": "rlverdict.agents.deep.td3.TD3Agent",
    "ace": "rlverdict.agents.linear.ace.ACEAgent",
}

RLBERRY_PACKAGES = ("rlberry.", "rlberry_scool.", "rlberry_research.")
"""A dotted name that starts with one of these means our class of the same name."""
