# @package _global_
# Averaging out the ice takes many visits and a small final step size.
num_envs: 16
total_steps: 1_600_000
checkpoint_every: 250_000
log_every: 5000
agent:
  lr: 0.1
  lr_decay_steps: 600_000
  lr_final_fraction: 0.003
  epsilon_end: 0.3
  epsilon_duration: 200_000
