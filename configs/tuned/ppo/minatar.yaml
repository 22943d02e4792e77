# @package _global_
defaults:
  - /images/ppo
  - _self_
total_steps: 2_000_000
average_steps: 80_000
eval_every: 400_000
eval_episodes: 100  # Games are short, and their scores vary widely.
checkpoint_every: 400_000
log_every: 10_000
agent:
  convolutions: [[16, 3, 1]]  # Young and Tian's.
  # With ReLU, a heavier critic or less entropy, some seeds stall at about 12 bricks.
  activation: leaky_relu
  critic_weight: 2
  entropy_weight: 0.04
  gae_lambda: 0.72
  lr: 0.0016
  lr_decay_steps: 2_000_000
  lr_final_fraction: 0.1
  rollout_steps: 1024
  epochs: 4
