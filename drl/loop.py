"""The one training loop. It knows nothing of logging, saving or any particular agent."""

from collections.abc import Iterator

from drl.agents.base import Agent, Metrics
from drl.envs.batch import Envs, Episode


def interact(agent: Agent, envs: Envs) -> Iterator[tuple[list[Episode], Metrics | None]]:
    """Step every env once per item. Between items, agent and envs can be saved."""
    while True:
        actions = agent.act(envs.observations)
        with agent.meanwhile():
            transition, finished = envs.step(actions)
        yield finished, agent.observe(transition)
