# @package _global_
total_steps: 240_000
eval_every: 20_000
eval_episodes: 20
agent:
  lr_decay_steps: 240_000
  lr: 0.0015
  gamma: 0.95
  entropy_weight: 0
