"""One file for each algorithm."""

BUILT_IN = {
    "dqn": "drl.agents.dqn:DQN",
    "reinforce": "drl.agents.reinforce:Reinforce",
    "actor_critic": "drl.agents.actor_critic:ActorCritic",
    "ppo": "drl.agents.ppo:PPO",
    "sac": "drl.agents.sac:SAC",
    "td3": "drl.agents.td3:TD3",
    "q_learning": "drl.agents.tabular:Tabular",
    "sarsa": "drl.agents.tabular:Tabular",
    "expected_sarsa": "drl.agents.tabular:Tabular",
    "dyna_q": "drl.agents.dyna_q:DynaQ",
    "options": "drl.agents.options:Options",
}
