# @package _global_
# One setting for all four MuJoCo tasks.
num_envs: 1
total_steps: 100_000
eval_episodes: 3
agent:
  hidden: [128, 128]
  learning_starts: 5000
  gradient_steps: 2
  n_step: 1
  noise_hold: 1
