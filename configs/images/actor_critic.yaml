# @package _global_
# Laid over agent/actor_critic.yaml where the env shows images.
agent:
  normalize_images: true
