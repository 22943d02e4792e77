# @package _global_
# Settings and defaults: drl/agents/sac.py, or `drl train agent=sac --help`.
agent:
  target: drl.agents.sac:SAC
  lag: true
num_envs: 2
total_steps: 50_000
eval_every: 5_000
