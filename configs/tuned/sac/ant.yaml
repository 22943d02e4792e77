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
  recency: 1.2
  lr: 0.001
  weight_decay: 0.07
  gradient_steps: 2
  tau: 0.012
  pessimism: 0.72
  return_scale: 10
  entropy_per_entry: -0.35
  noise_hold: 1
