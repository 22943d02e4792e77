"""One file for each algorithm."""

BUILT_IN = {
    "dqn": "drl.agents.dqn:DQN",
}
