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
  lr: 0.003
  lr_decay_steps: 2_000_000
  gae_lambda: 0.7
  entropy_weight: 0.03
