"""The course's environments. Importing `drl` registers them with Gymnasium."""

import gymnasium as gym

for name, entry_point, limit in [
    ("MarsRover-v0", "mars_rover:MarsRover", 100),
    ("GridWorld-v0", "grids:GridWorld", 100),
    ("FourRooms-v0", "grids:FourRooms", 500),
    ("PointGoal-v0", "point_goal:PointGoal", 50),
]:
    gym.register(f"drl/{name}", f"drl.envs.course.{entry_point}", max_episode_steps=limit)
