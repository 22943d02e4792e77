# @package _global_
# An exercise in docs/course.md: DQN.
num_envs: 1
eval_every: 0
total_steps: 100_000
agent:
  target: drl.agents.dqn:DQN
  hidden: [64]
  batch_size: 32
  learning_starts: 32
  train_every: 1
  lr: 0.001
  gamma: 0.99
  tau: 1
  target_every: 10
  buffer_size: 10_000
  loss: squared
  n_step: 1
  dueling: false
  normalize_observations: false
  epsilon_start: 0.1
  epsilon_end: 0
  epsilon_decay: exponential
  epsilon_per: update
  epsilon_factor: 0.995
