# @package _global_
num_envs: 16
total_steps: 1_000_000
eval_every: 100_000
checkpoint_every: 200_000
eval_episodes: 10
average_steps: 0
agent:
  lr_decay_steps: 1_000_000
  lr: 0.001
  entropy_weight: 0.002
  log_std: -0.5
  rollout_steps: 4096
  gamma: 0.99
  activation: tanh
  observation_spread: 1
  weight_decay: 0
  critic_lr: null
  gae_lambda: 0.95
  target_kl: null
  noise_hold: 10  # With less exploration, about half of the runs settle for kneeling.
