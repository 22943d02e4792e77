"""`policy.pt`: a network's weights and the plain data that rebuilds it, preprocessing included."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from drl import spaces
from drl.engine import Engine
from drl.errors import RunError
from drl.learning.actors import Actor, SquashedActor
from drl.learning.networks import PolicyNetwork, QNetwork
from drl.learning.tables import OptionTable, QTable
from drl.run import tensor_files
from drl.run.folder import find_run

# A file chooses among these by name, so it can never cause an import.
_NETWORKS: dict[str, type[PolicyNetwork]] = {
    "q_network": QNetwork,
    "actor": Actor,
    "squashed_actor": SquashedActor,
    "q_table": QTable,
    "option_table": OptionTable,
}


class Policy:
    """Maps a raw observation to an action for `env.step`, without exploring."""

    def __init__(self, network: PolicyNetwork, greedy: Callable[..., Any] | None = None) -> None:
        self.network = network
        self.observation_space = network.observations.space
        self.action_space = network.actions.space
        self.greedy = greedy or Engine().inference(network.greedy)
        """From a batch of packed observations to the agent's own form of action."""

    def __call__(self, observation: Any) -> Any:
        codec = self.network.observations
        codec.check_shapes(observation)
        row = codec.empty(1)
        codec.write(row, 0, observation)
        return self.network.actions.decode(self.greedy(row))[0]


def snapshot(network: PolicyNetwork) -> dict[str, Any]:
    """The contents of a policy file, unaffected by further training."""
    names = {kind: name for name, kind in _NETWORKS.items()}
    return {
        "network": names.get(type(network), f"{type(network).__qualname__} (custom)"),
        "arguments": network.arguments,
        "observation_space": spaces.describe(network.observations.space),
        "action_space": spaces.describe(network.actions.space),
        "weights": copy.deepcopy(dict(network.state_dict())),
    }


def read_snapshot(path: str | Path) -> dict[str, Any]:
    """`path` is a run's folder or a policy file."""
    path = Path(path).expanduser()
    if not path.is_file():
        path = find_run(path) / "policy.pt"
        if not path.exists():
            raise RunError(f"{path.parent} has not saved a policy yet.")
    saved = tensor_files.load(path)
    if "network" not in saved:
        raise RunError(f"{path} is not a policy. Name the run's folder or its policy.pt.")
    return saved


def load_policy(path: str | Path, network: type[PolicyNetwork] | None = None) -> Policy:
    """Load a run's saved policy onto the CPU.

    `network` is needed only for an agent with its own `PolicyNetwork` class: nothing that a file
    names is ever imported.
    """
    saved = read_snapshot(path)
    network = network or _NETWORKS.get(saved["network"])
    if network is None:
        raise RunError(
            f"This policy's network is {saved['network']}. Pass its class:"
            " drl.load_policy(path, network=...)."
        )
    observations = spaces.ObservationCodec(spaces.rebuild(saved["observation_space"]))
    actions = spaces.ActionCodec(spaces.rebuild(saved["action_space"]))
    with torch.random.fork_rng([]):
        module = network(observations, actions, **saved["arguments"])
    module.load_state_dict(saved["weights"])
    return Policy(module.eval())
