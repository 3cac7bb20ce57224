description: PPO against A2C on CartPole
seed: 42
n_fit: 10
budget: {steps: 50_000}
train_env: CartPole-v1
agents:
  ppo: {agent_class: ppo, init_kwargs: {learning_rate: 1e-3, batch_size: 256}}
  a2c: {agent_class: a2c, init_kwargs: {n_envs: 8}}
  random: {agent_class: random}
