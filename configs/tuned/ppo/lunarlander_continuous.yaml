# @package _global_
total_steps: 576_000
eval_every: 96_000
checkpoint_every: 96_000
agent:
  lr_decay_steps: 576_000
