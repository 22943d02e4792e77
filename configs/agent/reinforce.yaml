# @package _global_
# Settings and defaults: drl/agents/reinforce.py, or `drl train agent=reinforce --help`.
agent:
  target: drl.agents.reinforce:Reinforce
  normalize_rewards: true
total_steps: 300_000
eval_every: 30_000
