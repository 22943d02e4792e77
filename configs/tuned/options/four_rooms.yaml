# @package _global_
# The doorways (5, 1), (8, 4), (1, 5) and (5, 8), each as y * 11 + x.
agent:
  subgoals: [16, 52, 56, 93]
