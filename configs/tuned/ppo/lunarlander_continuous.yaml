# @package _global_
total_steps: 576_000
eval_every: 96_000
checkpoint_every: 96_000
average_steps: 16_384
agent:
  hidden: [128, 128]
  rollout_steps: 2048
  lr_decay_steps: 576_000
