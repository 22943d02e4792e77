id: drl/CartPoleNoVelocity-v0
