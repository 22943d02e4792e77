# @package _global_
# Settings and defaults: drl/agents/tabular.py, or `drl train agent=expected_sarsa --help`.
agent:
  target: drl.agents.tabular:Tabular
  bootstrap: expected
total_steps: 50_000
eval_every: 0
