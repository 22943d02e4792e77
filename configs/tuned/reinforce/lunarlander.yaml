# @package _global_
total_steps: 5_000_000
eval_every: 100_000
eval_episodes: 32
stop_return: 235
checkpoint_every: 200_000
agent:
  lr_decay_steps: 3_000_000
  lr_final_fraction: 0.2
