# @package _global_
agent:
  hindsight: true
