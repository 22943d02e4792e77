# @package _global_
defaults:
  - sac/ant
