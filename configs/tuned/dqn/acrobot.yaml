# @package _global_
total_steps: 160_000
eval_every: 40_000
eval_episodes: 40
agent:
  lr_decay_steps: 160_000
  epsilon_end: 0.05
  epsilon_hold: 1
