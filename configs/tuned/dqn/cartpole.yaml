# @package _global_
total_steps: 80_000
eval_every: 8000
eval_episodes: 20
agent:
  lr_decay_steps: 80_000
  lr: 0.002
  epsilon_duration: 10_000
