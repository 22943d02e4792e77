# @package _global_
total_steps: 160_000
eval_every: 20_000
eval_episodes: 20
agent:
  lr_decay_steps: 160_000
  lr: 0.003
  gamma: 0.95
  entropy_weight: 0
