id: drl/BitFlip-v0
