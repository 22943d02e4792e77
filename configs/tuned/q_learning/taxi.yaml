# @package _global_
num_envs: 48
total_steps: 400_000
checkpoint_every: 200_000
log_every: 4000
agent:
  lr: 1
  epsilon_end: 0.3
  epsilon_duration: 200_000
