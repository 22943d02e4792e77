# @package _global_
# One setting for all four MuJoCo tasks.
num_envs: 1
total_steps: 100_000
eval_every: 5000
eval_episodes: 3
average_steps: 3072
agent:
  hidden: [128, 128]
  dynamics: true
  damp_sparse: true
  recency: 1.5
  lr: 0.001
  weight_decay: 0.05
  gradient_steps: 2
  tau: 0.015
  pessimism: 0.6
  return_scale: 10
  entropy_per_entry: -0.25
  noise_hold: 1
