# @package _global_
defaults:
  - dqn/atari
  - _self_
total_steps: 2_000_000
stop_return: 20
eval_every: 250_000
eval_episodes: 8
average_steps: 30_000
agent:
  convolutions: [[16, 8, 4], [32, 4, 2]]  # Mnih et al. (2013): a third of the work, and enough.
  hidden: [256]
  gamma: 0.98
  lr: 0.0004
  lr_decay_steps: 2_000_000
  lr_final_fraction: 0.1
  weight_decay: 0.06
  buffer_size: 300_000
  learning_starts: 10_000
  train_every: 10
  epsilon_duration: 50_000
  epsilon_end: 0.005
  # Once it mostly wins, the few points that it loses are what it has to learn from.
  prioritized: true
  priority_alpha: 0.5
  priority_beta_steps: 3_000_000
