# @package _global_
# Two corners: (4, 0) and (0, 4).
agent:
  subgoals: [4, 20]
