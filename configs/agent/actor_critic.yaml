# @package _global_
# Settings and defaults: drl/agents/actor_critic.py, or `drl train agent=actor_critic --help`.
agent:
  target: drl.agents.actor_critic:ActorCritic
total_steps: 300_000
eval_every: 30_000
