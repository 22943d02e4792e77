# @package _global_
num_envs: 8
total_steps: 240_000
eval_every: 30_000
agent:
  lr_decay_steps: 240_000
  lr: 0.002
  train_every: 4
  observation_spread: 2
