id: MountainCar-v0
