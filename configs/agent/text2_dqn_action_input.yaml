# @package _global_
# An exercise in docs/course.md: DQN from a state and a one-hot action to one value.
defaults:
  - text2_dqn
  - _self_
agent:
  action_input: true
