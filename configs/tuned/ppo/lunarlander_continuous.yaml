# @package _global_
num_envs: 16
total_steps: 512_000
eval_every: 64_000
agent:
  lr_decay_steps: 512_000
  lr: 0.002
  gamma: 0.997
  entropy_weight: 0.003
