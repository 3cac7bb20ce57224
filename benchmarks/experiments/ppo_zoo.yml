description: PPO with RL Zoo's settings for CartPole
seed: 0
n_fit: 10
budget: {steps: 100_000}
n_sim: 20
train_env: CartPole-v1
agents:
  ppo:
    agent_class: ppo
    init_kwargs:
      n_envs: 8
      n_steps: 32
      batch_size: 256
      k_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      entr_coef: 0.0
      learning_rate: 1.0e-3
      learning_rate_schedule: linear
      eps_clip: 0.2
      eps_clip_schedule: linear
