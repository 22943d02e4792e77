# @package _global_
num_envs: 1
total_steps: 20_000
eval_every: 0
agent:
  lr: 0.003
  lr_decay_steps: 20_000
  gamma: 0.98
  train_every: 1
