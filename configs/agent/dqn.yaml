# @package _global_
# Settings and defaults: drl/agents/dqn.py, or `drl train agent=dqn --help`.
agent:
  target: drl.agents.dqn:DQN
  lag: true
