# @package _global_
# The average of the latest weights lands better than any that a few evaluations could pick.
num_envs: 32
total_steps: 120_000
average_steps: 2048
eval_every: 120_000
eval_episodes: 8
checkpoint_every: 60_000
agent:
  gamma: 0.995
  lr: 0.003
  lr_decay_steps: 120_000
  weight_decay: 0.04
  advantage_learning: 0.5
  train_every: 4
  batch_size: 192
  double: true  # With so little discount, about one seed in twenty would diverge without it.
  learning_starts: 2000
  tau: 0.03
  observation_spread: 2
  buffer_size: 50_000
  # Exploring too much or for too long makes landing so risky that the lander learns to hover.
  epsilon_start: 0.35
  epsilon_end: 0.12
  epsilon_duration: 95_000
  epsilon_hold: 6
