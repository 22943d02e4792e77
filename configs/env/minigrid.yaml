# Any level: env=minigrid env.id=MiniGrid-LavaGapS5-v0
id: MiniGrid-DoorKey-5x5-v0
suite: minigrid
