# @package _global_
num_envs: 32
total_steps: 256_000
average_steps: 16_384
eval_every: 256_000
agent:
  gamma: 0.995
  lr: 0.002
  lr_decay_steps: 256_000
  epochs: 6
  entropy_weight: 0.005
