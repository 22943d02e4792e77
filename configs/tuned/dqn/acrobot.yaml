# @package _global_
# Held random actions find the first swing-up far sooner.
total_steps: 160_000
eval_every: 16_000
eval_episodes: 40
agent:
  lr_decay_steps: 160_000
  lr: 0.002
  epsilon_hold: 10
  tau: 0.03
