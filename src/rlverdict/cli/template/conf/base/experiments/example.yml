# yaml-language-server: $schema=../../experiment.schema.json
description: My own Q-learning against optimistic exploration and chance, on a chain
seed: 0
n_fit: 10 # independent runs of each agent
budget: {steps: 2_000}
train_env: {id: rlverdict/Chain-v0, params: {max_episode_steps: 20}}
agents:
  mine: {agent_class: my_agent.MyAgent, init_kwargs: {epsilon: 0.5}} # src/my_agent.py
  ucbvi: {agent_class: ucbvi, init_kwargs: {horizon: 20}}
  random: {agent_class: random}
