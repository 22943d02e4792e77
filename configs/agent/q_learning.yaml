# @package _global_
# Settings and defaults: drl/agents/tabular.py, or `drl train agent=q_learning --help`.
agent:
  target: drl.agents.tabular:Tabular
total_steps: 50_000
eval_every: 0
