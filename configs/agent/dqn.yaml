# @package _global_
# Every setting: drl/agents/dqn.py, or `drl train agent=dqn --help`. These were chosen on a suite.
average_steps: 4096
eval_every: 10_000
eval_episodes: 20
agent:
  target: drl.agents.dqn:DQN
  lag: true
  lr: 0.003
  weight_decay: 0.04
  batch_size: 192
  buffer_size: 50_000
  train_every: 4
  tau: 0.03
  double: true
  advantage_learning: 0.5
  observation_spread: 2
  return_scale: 30
  epsilon_end: 0.12
  epsilon_hold: 60
  hold_law: zeta
  epsilon_waits: true
