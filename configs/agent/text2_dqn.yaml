# @package _global_
# An exercise in docs/course.md: DQN from a state to all its values. Its text leaves the update
# interval, the learning rate and the pace of epsilon open.
num_envs: 1
eval_every: 0
total_steps: 200_000
agent:
  target: drl.agents.dqn:DQN
  gamma: 0.985
  batch_size: 1000
  train_every: 4
  lr: 0.001
  tau: 0.01
  buffer_size: 10_000
  loss: squared
  n_step: 1
  dueling: false
  normalize_observations: false
  epsilon_end: 0.01
  epsilon_duration: 50_000
