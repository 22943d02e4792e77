# @package _global_
# Sutton & Barto's example 6.6: epsilon stays at 0.1, so falling off stays possible.
total_steps: 100_000
agent:
  lr: 0.5
  lr_decay_steps: 100_000
  gamma: 1
  epsilon_start: 0.1
  epsilon_end: 0.1
