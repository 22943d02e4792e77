# @package _global_
# Short rollouts settle on hovering.
num_envs: 16
total_steps: 576_000
eval_every: 96_000
checkpoint_every: 96_000
agent:
  lr_decay_steps: 576_000
  rollout_steps: 8192
  lr: 0.001
  gamma: 0.999
  gae_lambda: 0.98
