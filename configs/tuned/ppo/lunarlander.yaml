# @package _global_
num_envs: 16
workers: auto
total_steps: 409_600
eval_every: 409_600
checkpoint_every: 102_400
agent:
  gamma: 0.995
  lr: 0.002
  critic_lr: 0.004
  lr_decay_steps: 409_600
  weight_decay: 0.02
  rollout_steps: 2048
  activation: relu
  observation_spread: 2
