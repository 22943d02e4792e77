"""Refuse an agent that would not learn, resume or load as its author expects."""

from typing import Any

from torch import nn

from drl.agents.base import Agent
from drl.errors import ConfigError
from drl.learning.optimizer import Optimizer, TargetNetwork
from drl.learning.stateful import layer_attributes, set_attributes
from drl.policy.files import can_be_rebuilt
from drl.run.migrations import with_current_names
from drl.state import Unsavable, require_restorable

_ADVICE = "Keep it as numbers, arrays or tensors, or leave it out with `unsaved = (<name>,)`."


class AgentState:
    """An agent's state for checkpoints, checked against what its constructor makes."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._constructed = agent, None
        self._constructed = self.take()

    def take(self) -> dict[str, Any]:
        try:
            layers = self._agent.named_modules()
            state = {
                "agent": self._agent.state_dict(),
                "layers": {name: layer_attributes(module) for name, module in layers},
            }
            if before := self._constructed:
                for name in state["agent"].keys() - before["agent"].keys():
                    raise Unsavable(f"{name} was added after the agent was constructed")
                require_restorable(before, state, "")
        except Unsavable as reason:
            raise ConfigError(f"This agent could not be resumed: {reason}. {_ADVICE}") from None
        return state

    def put_back(self, state: dict[str, Any]) -> None:
        constructed = self.take()
        self._agent.load_state_dict(with_current_names(state["agent"], constructed["agent"]))
        for name, attributes in with_current_names(state["layers"], constructed["layers"]).items():
            set_attributes(self._agent.get_submodule(name), attributes)


def require_sound(agent: Agent) -> None:
    held = [
        x for value in vars(agent).values() for x in _members(value) if isinstance(x, nn.Module)
    ]
    owned = {id(weight) for module in (agent, *held) for weight in module.parameters()}
    for name, module in agent.named_modules():
        if isinstance(module, Optimizer | TargetNetwork):
            network, known = module.source
            now = [*map(id, network.parameters())]
            if now != [*map(id, known)] or not owned.issuperset(now):
                raise ConfigError(
                    f"The network of self.{name} was changed or replaced after that was made, so"
                    f" it would not learn. Make self.{name} again afterwards."
                )
    if not can_be_rebuilt(agent.policy):
        kind = type(agent.policy).__name__
        raise ConfigError(
            f"self.policy is a {kind} whose layers were changed, so it would load as another"
            f" function. Make the change in the constructor of a subclass of {kind}."
        )


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []
