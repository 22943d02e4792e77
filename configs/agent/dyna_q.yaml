# @package _global_
# Settings and defaults: drl/agents/dyna_q.py, or `drl train agent=dyna_q --help`.
agent:
  target: drl.agents.dyna_q:DynaQ
total_steps: 50_000
eval_every: 0
