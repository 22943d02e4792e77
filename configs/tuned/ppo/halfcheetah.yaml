# @package _global_
defaults:
  - ppo/ant
