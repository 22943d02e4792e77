# @package _global_
num_envs: 16
total_steps: 448_000
eval_every: 64_000
agent:
  lr_decay_steps: 448_000
  lr: 0.003
  gamma: 0.997
