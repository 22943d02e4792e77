# @package _global_
num_envs: 16
total_steps: 1_000_000
eval_every: 100_000
checkpoint_every: 200_000
agent:
  lr_decay_steps: 1_000_000
  lr: 0.001
  entropy_weight: 0
  log_std: -0.7
  rollout_steps: 4096
