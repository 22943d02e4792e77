# @package _global_
# One setting for all four MuJoCo tasks.
num_envs: 16
workers: auto
total_steps: 1_000_000
average_steps: 20_000
eval_every: 250_000
eval_episodes: 4
final_eval_episodes: 10
checkpoint_every: 250_000
log_every: 10_000
agent:
  gamma: 0.99
  gae_lambda: 0.92
  lr: 0.0006
  critic_lr: 0.001
  lr_decay_steps: 1_000_000
  weight_decay: 0.04
  rollout_steps: 2048
  target_kl: null
  activation: tanh
  observation_spread: 1
  entropy_weight: 0
  log_std: -1.0  # With larger random actions, the ant spends its episodes on its back.
  noise_hold: 1
