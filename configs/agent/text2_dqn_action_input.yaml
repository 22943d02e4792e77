# @package _global_
# The second text's first attempt: from a state and a one-hot action to one value.
defaults:
  - text2_dqn
  - _self_
agent:
  action_input: true
