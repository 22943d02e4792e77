# @package _global_
total_steps: 100_000
agent:
  lr: 0.001
  gamma: 0.99
  entropy_weight: 0.01
  noise_hold: 1  # Picking up and unlocking take single steps.
