# @package _global_
# A linear policy is enough here.
total_steps: 40_000
eval_every: 0
agent:
  lr_decay_steps: 40_000
  hidden: []
  lr: 0.05
  critic_lr: 0.05
  gamma: 0.9
