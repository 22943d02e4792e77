# @package _global_
# Laid over agent/ppo.yaml where the env shows images.
num_envs: 32
average_steps: 10_000
eval_every: 100_000
agent:
  normalize_images: true
  hidden: [128]
  shared_trunk: true
  critic_weight: 0.5
  gamma: 0.99
  gae_lambda: 0.85
  lr: 0.001
  weight_decay: 0.1
  rollout_steps: 2048
  epochs: 3
  target_kl: null
  entropy_weight: 0.02
  noise_hold: 1
