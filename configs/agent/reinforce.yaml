# @package _global_
# Settings and defaults: drl/agents/reinforce.py, or `drl train agent=reinforce --help`.
agent:
  target: drl.agents.reinforce:Reinforce
  return_scale: 100
total_steps: 300_000
eval_every: 30_000
