"""`policy.pt`: a network's weights and the plain data that rebuilds it, preprocessing included."""

import copy
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drl import spaces
from drl.config import ImageSettings
from drl.engine import Engine
from drl.envs.wrapper_state import WrapperState
from drl.errors import RunError
from drl.learning.actors import Actor, SquashedActor
from drl.learning.networks import PolicyNetwork, QNetwork
from drl.learning.tables import OptionTable, QTable
from drl.run import tensor_files
from drl.run.folder import find_run
from drl.terminal.progress import notify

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

    def __init__(
        self,
        network: PolicyNetwork,
        greedy: Callable[..., Any] | None = None,
        wrappers: dict[str, Any] | None = None,
    ) -> None:
        self.network, self.wrappers = network, wrappers or {}
        self.observation_space = network.observations.space
        self.action_space = network.actions.space
        self.greedy = greedy or Engine(notify=notify).inference(self._on_cpu)
        """From a batch of packed observations to the agent's own form of action."""
        self.standardize = self.wrappers.get("standardize")
        """The work of a `NormalizeObservation` that training had around its env."""
        self._missing = self.wrappers.get("needed")
        self._row = network.observations.empty(1)
        self._write, self._lock = network.observations.writer(self._row), threading.Lock()

    def __call__(self, observation: Any) -> Any:
        if self._missing:
            raise RunError(
                f"This policy was trained on what {', '.join(self._missing)} had learnt by then."
                " Call policy.prepare(env) once, with the wrapped env that it is to play."
            )
        if self.standardize:
            observation = self._standardized(np.asarray(observation))
        with self._lock:
            self._write(0, observation)
            return self.network.actions.decode(self.greedy(self._row))[0]

    def prepare(self, env: Any) -> None:
        """Give `env`'s wrappers their state from training. The policy then takes what it shows."""
        WrapperState(env).load(self.wrappers["state"], frozen=True)
        if self.standardize and WrapperState(env).standardization():
            self.standardize = None
        self._missing = None

    def _standardized(self, raw: np.ndarray) -> np.ndarray:
        mean, spread = self.standardize["mean"], self.standardize["spread"]  # type: ignore[index]
        if raw.shape != mean.shape:
            return raw  # To be refused.
        values = np.float32((raw - mean) / spread)
        if np.abs(raw).max() < 10 and np.median(np.abs(values)) > 20:
            raise RunError(
                "This observation seems standardised already, and the policy takes raw ones."
                " Leave NormalizeObservation off the env, or call policy.prepare(env) once."
            )
        return np.asarray(values)

    def _on_cpu(self, rows: torch.Tensor) -> torch.Tensor:
        with torch.device("cpu"):  # Whatever the caller's default is.
            return self.network.greedy(rows)


def snapshot(network: PolicyNetwork, wrappers: dict[str, Any]) -> dict[str, Any]:
    """The contents of a policy file, unaffected by further training."""
    names = {kind: name for name, kind in _NETWORKS.items()}
    return {
        "network": names.get(type(network), f"{type(network).__qualname__} (custom)"),
        "arguments": network.arguments,
        "observation_space": spaces.describe(network.observations.space),
        "action_space": spaces.describe(network.actions.space),
        "images": network.observations.images.model_dump(),
        "wrappers": {"needed": [], **wrappers},
        "weights": weights_of(network),
    }


def weights_of(network: PolicyNetwork) -> dict[str, Any]:
    return copy.deepcopy(dict(network.state_dict()))


def can_be_rebuilt(network: PolicyNetwork) -> bool:
    """Whether a built-in class still has the layers that its arguments would give it."""
    if type(network) not in _NETWORKS.values() or isinstance(network, QTable):
        return True
    with torch.random.fork_rng([]):
        fresh = type(network)(network.observations, network.actions, **network.arguments)
    return repr(fresh) == repr(network)


def observation_codec(saved: dict[str, Any]) -> spaces.ObservationCodec:
    space = spaces.rebuild(saved["observation_space"])
    return spaces.ObservationCodec(space, ImageSettings.parse(saved["images"]))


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
    with torch.device("cpu"):
        saved = read_snapshot(path)
    network = network or _NETWORKS.get(saved["network"])
    if network is None:
        raise RunError(
            f"This policy's network is {saved['network']}. Pass its class:"
            " drl.load_policy(path, network=...)."
        )
    actions = spaces.ActionCodec(spaces.rebuild(saved["action_space"]))
    with torch.random.fork_rng([]), torch.device("cpu"):
        module = network(observation_codec(saved), actions, **saved["arguments"])
        module.load_state_dict(saved["weights"])
    return Policy(module.eval(), wrappers=saved["wrappers"])
