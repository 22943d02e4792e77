# @package _global_
num_envs: 16
workers: auto
total_steps: 2_000_000
eval_every: 250_000
checkpoint_every: 250_000
average_steps: 20_000
agent:
  hidden: [128, 128]
  activation: tanh
  observation_spread: 1
  gamma: 0.98
  gae_lambda: 0.92
  lr: 0.001
  critic_lr: null
  lr_decay_steps: 2_000_000
  weight_decay: 0.04
  rollout_steps: 8192
  target_kl: null
  entropy_weight: 0.001
  log_std: 0  # With less exploration, about half of the runs settle for kneeling.
  noise_hold: 1
