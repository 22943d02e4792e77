# @package _global_
num_envs: 16
total_steps: 3_000_000
eval_every: 100_000
eval_episodes: 32
stop_return: 240
checkpoint_every: 200_000
agent:
  rollout_steps: 64
  lr: 0.0007
  critic_lr: 0.002
  lr_decay_steps: 1_500_000
  lr_final_fraction: 0.2
  gamma: 0.996
  gae_lambda: 1
  activation: relu
