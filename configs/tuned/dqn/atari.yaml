# @package _global_
defaults:
  - /images/dqn
  - _self_
total_steps: 10_000_000
eval_every: 250_000
checkpoint_every: 100_000
log_every: 10_000
agent:
  hidden: [512]
  lr: 0.0002
  buffer_size: 1_000_000
  learning_starts: 20_000
  epsilon_end: 0.01
  epsilon_duration: 250_000
