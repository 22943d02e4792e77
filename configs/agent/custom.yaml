# An agent of your own, with its class's defaults: agent=custom agent.target=my_agents:MyAgent
target: null
