# @package _global_
# Settings and defaults: drl/agents/td3.py, or `drl train agent=td3 --help`.
agent:
  target: drl.agents.td3:TD3
  lag: true
num_envs: 2
total_steps: 50_000
eval_every: 5_000
