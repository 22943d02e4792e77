id: drl/FourRooms-v0
