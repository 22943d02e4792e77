"""`policy.pt`: a network's weights and the plain data that rebuilds it, preprocessing included."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from drl.classes import is_loaded, name_of, split
from drl.config import ImageSettings
from drl.errors import RunError
from drl.learning.actors import Actor, DeterministicActor, SquashedActor
from drl.learning.networks import PolicyNetwork, QNetwork
from drl.learning.recurrent import state_size
from drl.learning.tables import OptionTable, QTable
from drl.run import tensor_files
from drl.run.folder import find_run
from drl.spaces import ActionCodec, ObservationCodec, structure

# A file chooses among these by name, so it can never cause an import.
_NETWORKS: dict[str, type[PolicyNetwork]] = {
    "q_network": QNetwork,
    "actor": Actor,
    "squashed_actor": SquashedActor,
    "deterministic_actor": DeterministicActor,
    "q_table": QTable,
    "option_table": OptionTable,
}


def snapshot(network: PolicyNetwork, wrappers: dict[str, Any]) -> dict[str, Any]:
    """The contents of a policy file, unaffected by further training."""
    names = {kind: name for name, kind in _NETWORKS.items()}
    return {
        "network": names.get(type(network), f"{type(network).__qualname__} (custom)"),
        "arguments": network.arguments,
        "observation_space": structure.describe(network.observations.space),
        "action_space": structure.describe(network.actions.space),
        "images": network.observations.images.model_dump(),
        "mask_size": network.observations.mask_size,
        "wrappers": {"needed": [], **wrappers},
        "weights": weights_of(network),
    }


def weights_of(network: PolicyNetwork) -> dict[str, Any]:
    return copy.deepcopy(dict(network.state_dict()))


def is_built_in(network: PolicyNetwork) -> bool:
    return type(network) in _NETWORKS.values()


def can_be_rebuilt(network: PolicyNetwork) -> bool:
    """Whether a built-in class still has the layers that its arguments would give it."""
    if not is_built_in(network) or isinstance(network, QTable):
        return True
    with torch.random.fork_rng([]):
        fresh = type(network)(network.observations, network.actions, **network.arguments)
    return repr(fresh) == repr(network)


def observation_codec(saved: dict[str, Any]) -> ObservationCodec:
    space = structure.rebuild(saved["observation_space"])
    body = _body(saved)  # Without a critic, a row holds only the policy's own memory.
    memory_size = state_size(body.get("memory"), body.get("memory_size", 0))
    return ObservationCodec(
        space, ImageSettings.parse(saved["images"]), saved["mask_size"], memory_size
    )


def encoder_target(saved: dict[str, Any]) -> str | None:
    return _body(saved).get("encoder", {}).get("target")


def _body(saved: dict[str, Any]) -> dict[str, Any]:
    body = saved["arguments"].get("body")  # A user's own network may mean something else by it.
    return body if isinstance(body, dict) else {}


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


def rebuilt_network(
    saved: dict[str, Any], network: type[PolicyNetwork] | None, encoder: type[nn.Module] | None
) -> PolicyNetwork:
    network = network or _NETWORKS.get(saved["network"])
    if network is None:
        raise RunError(
            f"This policy's network is {saved['network']}. Pass its class:"
            " drl.load_policy(path, network=...)."
        )
    if (target := encoder_target(saved)) and encoder:
        _body(saved)["encoder"]["target"] = name_of(encoder)
    elif target and not is_loaded(target):
        raise RunError(
            f"This policy's encoder is {target}, and loading imports nothing. First `import"
            f" {split(target)[0]}`, or pass the class: drl.load_policy(path, encoder=...)."
        )
    actions = ActionCodec(structure.rebuild(saved["action_space"]))
    with torch.random.fork_rng([]), torch.device("cpu"):
        module = network(observation_codec(saved), actions, **saved["arguments"])
        module.load_state_dict(saved["weights"])
    return module.eval()
