# @package _global_
num_envs: 32
total_steps: 256_000
average_steps: 16_384
eval_every: 256_000
agent:
  gamma: 0.995
  lr: 0.002
  lr_decay_steps: 256_000
  epochs: 6
  entropy_weight: 0.005
  activation: tanh
  observation_spread: 1
  weight_decay: 0
  critic_lr: null
  gae_lambda: 0.95
  target_kl: null
  noise_hold: 1
