id: drl/ConnectFour-v0
