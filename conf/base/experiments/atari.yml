# Needs the sb3 and atari extras. This budget only shows that everything works; learning the game
# takes millions of steps: --params experiment=atari,budget.steps=10_000_000,n_fit=5
description: Stable-Baselines3's PPO on Breakout, from four stacked frames
seed: 42
n_fit: 2
budget: {steps: 2048}
n_sim: 5
n_sim_curve: 1
eval_horizon: 27_000 # half an hour of play
train_env:
  constructor: stable_baselines3.common.env_util.make_atari_env
  params: {env_id: BreakoutNoFrameskip-v4, n_envs: 8}
  wrappers:
    - stable_baselines3.common.vec_env.VecFrameStack: {n_stack: 4}
agents:
  ppo:
    agent_class: stable_baselines3.PPO
    init_kwargs:
      policy: CnnPolicy
      n_steps: 128
      n_epochs: 4
      batch_size: 256
      ent_coef: 0.01
      learning_rate: 2.5e-4
      learning_rate_schedule: linear
      clip_range: 0.1
      clip_range_schedule: linear
    policy_kwargs: {deterministic: false}
