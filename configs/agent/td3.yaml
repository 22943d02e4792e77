# @package _global_
# Every setting: drl/agents/td3.py, or `drl train agent=td3 --help`.
num_envs: 2
total_steps: 50_000
average_steps: 2048
eval_every: 10_000
agent:
  target: drl.agents.td3:TD3
  lag: true
  lr: 0.001
  weight_decay: 0.03
  learning_starts: 4000
  train_every: 1
  tau: 0.03
  n_step: 2
  return_scale: 20
  action_noise: 0.2
  noise_hold: 60
