# @package _global_
defaults:
  - /images/ppo
  - _self_
total_steps: 2_000_000
eval_every: 400_000
checkpoint_every: 400_000
log_every: 10_000
agent:
  convolutions: [[16, 3, 1]]  # Young and Tian's.
  gamma: 0.997
  gae_lambda: 0.6
  lr: 0.0017
  lr_decay_steps: 2_000_000
  weight_decay: 0.15
  batch_size: 128
  epochs: 5
