# @package _global_
num_envs: 16
total_steps: 256_000
eval_every: 32_000
checkpoint_every: 64_000
agent:
  lr_decay_steps: 256_000
  batch_size: 256
  buffer_size: 60_000
  learning_starts: 2000
  lr: 0.003
  tau: 0.03
  observation_spread: 2
  epsilon_end: 0.1
