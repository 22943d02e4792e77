# @package _global_
defaults:
  - dqn/atari
  - _self_
total_steps: 2_000_000
stop_return: 20
eval_every: 200_000
average_steps: 20_000
agent:
  convolutions: [[16, 8, 4], [32, 4, 2]]  # Mnih et al. (2013): a third of the work, and enough.
  hidden: [256]
  lr: 0.0003
  lr_decay_steps: 1_600_000
  lr_final_fraction: 0.1
  buffer_size: 300_000
  learning_starts: 10_000
  train_every: 12
  n_step: 4
  epsilon_duration: 50_000
