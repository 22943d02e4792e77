"""Making, stepping and restoring envs. Importing `drl` registers its own with Gymnasium."""

import gymnasium as gym

for name, entry_point, limit, solved in [
    ("MarsRover-v0", "course.mars_rover:MarsRover", 100, None),
    ("GridWorld-v0", "course.grids:GridWorld", 100, None),
    ("FourRooms-v0", "course.grids:FourRooms", 500, None),
    ("PointGoal-v0", "course.point_goal:PointGoal", 50, None),
    ("CartPoleNoVelocity-v0", "examples:CartPoleNoVelocity", 500, 475.0),
    ("Recall-v0", "examples:Recall", None, 0.95),
    ("ConnectFour-v0", "examples:ConnectFour", None, None),
    ("BitFlip-v0", "examples:BitFlip", None, None),
]:
    gym.register(f"drl/{name}", f"drl.envs.{entry_point}", solved, max_episode_steps=limit)
