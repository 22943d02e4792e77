# @package _global_
# Laid over agent/dqn.yaml where the env shows images.
num_envs: 16
average_steps: 10_000
eval_every: 50_000
eval_episodes: 10
agent:
  normalize_images: true
  hidden: [256]
  lr: 0.0004
  weight_decay: 0.1
  max_grad_norm: 10
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 2000
  train_every: 8
  tau: 0.02
  double: false
  advantage_learning: 0.3
  return_scale: 1.5
  value_scale: 1
  huber_delta: 1
  epsilon_end: 0.02
  epsilon_duration: 50_000
  epsilon_hold: 1
