# @package _global_
total_steps: 160_000
average_steps: 4096
eval_every: 40_000
eval_episodes: 40
agent:
  lr_decay_steps: 160_000
  lr: 0.003
  advantage_learning: 0.5
  train_every: 4
  tau: 0.03
  observation_spread: 2
