# @package _global_
# The first text's deep REINFORCE.
defaults:
  - reinforce
  - _self_
num_envs: 1
eval_every: 0
total_steps: 200_000
agent:
  hidden: [64]
  activation: relu
  lr: 0.001
  baseline: false
  batch_episodes: 1
  normalize_observations: false
