# @package _global_
# More random steps and more entropy than usual keep it from settling on hovering.
num_envs: 8
total_steps: 240_000
eval_every: 30_000
agent:
  lr_decay_steps: 240_000
  lr: 0.002
  train_every: 3
  observation_spread: 2
  learning_starts: 10_000
  target_entropy: 0.6
