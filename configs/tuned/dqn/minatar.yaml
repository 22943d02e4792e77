# @package _global_
defaults:
  - /images/dqn
  - _self_
total_steps: 2_000_000
eval_every: 400_000
eval_episodes: 20
checkpoint_every: 400_000
log_every: 10_000
agent:
  convolutions: [[16, 3, 1]]  # Young and Tian's.
  hidden: [128]
  lr: 0.0005
  lr_decay_steps: 2_000_000
  batch_size: 64
  train_every: 16
  learning_starts: 5000
  return_scale: 3
  epsilon_end: 0.05
  epsilon_duration: 100_000
