# @package _global_
# Independent random actions never reach the flag; held ones do.
total_steps: 200_000
eval_every: 20_000
eval_episodes: 30
agent:
  lr_decay_steps: 200_000
  lr: 0.003
  tau: 0.03
  epsilon_hold: 30
  epsilon_duration: 40_000
