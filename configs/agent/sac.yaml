# @package _global_
# Every setting: drl/agents/sac.py, or `drl train agent=sac --help`. These were chosen on a suite.
num_envs: 2
total_steps: 50_000
average_steps: 2048
eval_every: 10_000
agent:
  target: drl.agents.sac:SAC
  lag: true
  lr: 0.002
  weight_decay: 0.03
  learning_starts: 4000
  train_every: 1
  policy_delay: 2
  n_step: 2
  pessimism: 0.7
  return_scale: 20
  alpha: 0.1
  entropy_per_entry: -0.1
  noise_hold: 60
