# @package _global_
# The grid world exercise in docs/course.md.
defaults:
  - q_learning
  - _self_
num_envs: 1
total_steps: 1_000_000
total_episodes: 1000
log_every: 100
agent:
  lr: 0.1
  gamma: 0.9
  epsilon_start: 0.1
  epsilon_end: 0
  epsilon_decay: exponential
  epsilon_per: episode
  epsilon_factor: 0.995
