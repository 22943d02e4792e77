id: drl/PointGoal-v0
