id: Taxi-v4
