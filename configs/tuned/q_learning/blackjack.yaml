# @package _global_
total_steps: 500_000
final_eval_episodes: 10_000
log_every: 5000
checkpoint_every: 250_000
agent:
  lr: 0.05
  lr_decay_steps: 400_000
  gamma: 1
  epsilon_end: 0.2
  epsilon_duration: 200_000
