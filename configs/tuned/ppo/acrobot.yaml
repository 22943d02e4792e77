# @package _global_
total_steps: 200_000
eval_every: 25_000
eval_episodes: 40
agent:
  lr_decay_steps: 200_000
  lr: 0.002
