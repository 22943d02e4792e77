# @package _global_
# The average of the latest weights lands better than any that a few evaluations could pick.
num_envs: 32
total_steps: 104_000
average_steps: 2048
eval_every: 104_000
eval_episodes: 8
checkpoint_every: 60_000
agent:
  gamma: 0.995
  lr_decay_steps: 104_000
  learning_starts: 2000
  # With only recent steps it forgets how crashes come about; with all alike, it learns slowly.
  buffer_size: 104_000
  recency: 0.8
  # Exploring too much or for too long makes landing so risky that the lander learns to hover.
  epsilon_start: 0.35
  epsilon_duration: 84_000
  epsilon_hold: 6
  return_scale: 60
  hold_law: uniform
  epsilon_waits: false
