# @package _global_
# One setting for all four MuJoCo tasks.
num_envs: 1
total_steps: 100_000
eval_episodes: 5
agent:
  hidden: [128, 128]
  lr: 0.001
  weight_decay: 0.02
  learning_starts: 5000
  gradient_steps: 3
  tau: 0.01
  pessimism: 0.5
  return_scale: 10
  entropy_per_entry: -0.4
  noise_hold: 1
