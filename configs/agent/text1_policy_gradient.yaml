# @package _global_
# An exercise in docs/course.md: linear REINFORCE with plain gradient steps.
# Positions are standardised, since steps of this size diverge on raw ones.
num_envs: 1
eval_every: 0
total_episodes: 100
log_every: 50
agent:
  target: drl.agents.reinforce:Reinforce
  hidden: []
  optimizer: sgd
  lr: 0.01
  baseline: false
  batch_episodes: 1
