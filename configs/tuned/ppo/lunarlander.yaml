# @package _global_
num_envs: 16
workers: auto
total_steps: 393_216
average_steps: 8192
eval_every: 393_216
checkpoint_every: 131_072
agent:
  lr: 0.002
  critic_lr: 0.004
  lr_decay_steps: 393_216
  weight_decay: 0.03
  entropy_weight: 0.002
  rollout_steps: 2048
  target_kl: null
  noise_hold: 1
