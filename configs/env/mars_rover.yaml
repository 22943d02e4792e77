id: drl/MarsRover-v0
