# @package _global_
agent:
  hindsight: true
  hidden: [128, 128]
  gamma: 0.9
  epsilon_hold: 1
