id: drl/GridWorld-v0
