# @package _global_
# TD3 without its three additions.
defaults:
  - td3
  - _self_
agent:
  critics: 1
  policy_delay: 1
  target_noise: 0
  tau: 0.01
