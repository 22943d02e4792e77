id: BipedalWalker-v3
# It reuses its Box2D world, so only a new env repeats an episode exactly.
remake_each_episode: true
