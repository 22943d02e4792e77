# @package _global_
total_steps: 320_000
eval_every: 40_000
eval_episodes: 30
agent:
  lr_decay_steps: 320_000
  lr: 0.002
  critic_lr: 0.003
