# @package _global_
# Laid over agent/reinforce.yaml where the env shows images.
agent:
  normalize_images: true
