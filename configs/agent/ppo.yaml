# @package _global_
# Settings and defaults: drl/agents/ppo.py, or `drl train agent=ppo --help`.
agent:
  target: drl.agents.ppo:PPO
total_steps: 200_000
