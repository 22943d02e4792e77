# @package _global_
num_envs: 16
workers: auto
total_steps: 491_520
average_steps: 8192
eval_every: 491_520
checkpoint_every: 122_880
agent:
  lr: 0.002
  critic_lr: 0.004
  lr_decay_steps: 491_520
  weight_decay: 0.015
  entropy_weight: 0.008
  rollout_steps: 2048
  gae_lambda: 0.95
  target_kl: null
  noise_hold: 1
