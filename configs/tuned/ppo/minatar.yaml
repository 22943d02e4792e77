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
  gae_lambda: 0.6
  lr_decay_steps: 2_000_000
  lr_final_fraction: 0.1
  rollout_steps: 512
  batch_size: 128
  critic_weight: 10
  entropy_weight: 0.045  # With less, some seeds settle for a rally that clears few bricks.
