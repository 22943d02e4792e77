# @package _global_
# Without the entropy bonus, some seeds never learn to come to rest.
num_envs: 16
total_steps: 5_000_000
eval_every: 100_000
eval_episodes: 32
stop_return: 235
checkpoint_every: 200_000
agent:
  lr: 0.006
  lr_decay_steps: 3_000_000
  lr_final_fraction: 0.2
  batch_episodes: 8
  entropy_weight: 0.03
  observation_spread: 2
  return_scale: null
