"""Each deep agent at a size that trains in milliseconds."""

from rlverdict.agents import A2CAgent, DQNAgent, PPOAgent, PQNAgent, SACAgent, TD3Agent

_NARROW = {"hidden_sizes": [8]}
_ON_POLICY = {"n_steps": 8, "policy_net_kwargs": _NARROW, "value_net_kwargs": _NARROW}
_OFF_POLICY = {"learning_starts": 6, "batch_size": 8, "train_freq": 4, "q_net_kwargs": _NARROW}
_SMALL = {
    PPOAgent: {**_ON_POLICY, "k_epochs": 1},
    A2CAgent: _ON_POLICY,
    DQNAgent: {**_OFF_POLICY, "target_update_interval": 10},
    PQNAgent: {"n_envs": 2, "n_steps": 4, "k_epochs": 1, "q_net_kwargs": _NARROW},
    SACAgent: {**_OFF_POLICY, "policy_net_kwargs": _NARROW},
    TD3Agent: {**_OFF_POLICY, "policy_net_kwargs": _NARROW, "policy_delay": 1},
}


def make(agent_class, env, steps=48, **settings):
    small = next(_SMALL[cls] for cls in agent_class.__mro__ if cls in _SMALL)
    return agent_class(env, **{"seed": 0, "budget": {"steps": steps}, **small, **settings})


def state_of(agent):
    """All that training leaves behind and that later training could show."""
    weights = {name: tensor.numpy() for name, tensor in agent._modules().state_dict().items()}
    history = {**vars(agent.history), "step_records": None}
    return weights, dict(agent.export_policy()), history, agent.training_rng.bit_generator.state
