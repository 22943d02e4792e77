# @package _global_
# Settings and defaults: drl/agents/options.py, or `drl train agent=options --help`.
agent:
  target: drl.agents.options:Options
total_steps: 50_000
eval_every: 0
