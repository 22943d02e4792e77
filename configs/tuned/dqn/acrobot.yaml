# @package _global_
total_steps: 160_000
eval_every: 40_000
eval_episodes: 40
agent:
  lr_decay_steps: 160_000
  weight_decay: 0
  batch_size: 128
  buffer_size: 100_000
  double: false
  return_scale: null
  epsilon_end: 0.05
  epsilon_hold: 1
  hold_law: uniform
  epsilon_waits: false
