# @package _global_
num_envs: 16
total_steps: 450_560
eval_every: 90_112
eval_episodes: 16
checkpoint_every: 100_000
agent:
  lr_decay_steps: 450_560
  rollout_steps: 4096
  lr: 0.002
  gamma: 0.997
  observation_spread: 2
