# @package _global_
# Every setting: drl/agents/ppo.py, or `drl train agent=ppo --help`. These were chosen on a suite.
total_steps: 200_000
average_steps: 4096
eval_episodes: 20
agent:
  target: drl.agents.ppo:PPO
  gamma: 0.995
  gae_lambda: 0.96
  lr: 0.0007
  critic_lr: 0.002
  weight_decay: 0.01
  target_kl: 0.025
  activation: relu
  observation_spread: 2
  entropy_weight: 0.005
  log_std: -0.5
  noise_hold: 60
