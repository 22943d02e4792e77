# @package _global_
# An exercise in docs/course.md: linear one-step actor-critic.
# Positions are standardised, since steps of this size diverge on raw ones.
defaults:
  - actor_critic
  - _self_
num_envs: 1
eval_every: 0
total_episodes: 100
log_every: 50
agent:
  hidden: []
  optimizer: sgd
  lr: 0.001
  critic_lr: 0.01
  rollout_steps: 1
  entropy_weight: 0
  max_grad_norm: null
  normalize_rewards: false
  normalize_advantages: false
