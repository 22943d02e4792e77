# @package _global_
# Laid over agent/sac.yaml where the env shows images.
agent:
  normalize_images: true
  lr: 0.0005
