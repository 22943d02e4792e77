# @package _global_
# An exercise in docs/course.md: deep REINFORCE.
num_envs: 1
eval_every: 0
total_steps: 200_000
agent:
  target: drl.agents.reinforce:Reinforce
  hidden: [64]
  activation: relu
  lr: 0.001
  baseline: false
  batch_episodes: 1
  normalize_observations: false
