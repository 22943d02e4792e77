# @package _global_
defaults:
  - /images/ppo
  - _self_
total_steps: 10_000_000
workers: auto
eval_every: 250_000
eval_episodes: 10
log_every: 10_000
agent:
  hidden: [512]
  lr: 0.0004
  critic_lr: null
  lr_decay_steps: 10_000_000
  gae_lambda: 0.95
  entropy_weight: 0.01
