"""A trained policy, as users call it."""

import copy
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drl.engine import Engine
from drl.envs.wrapper_state import WrapperState
from drl.errors import BrokenEnv, RunError
from drl.learning.actors import Actor
from drl.learning.chooser import Chooser
from drl.learning.distributions import Mixed
from drl.learning.networks import PolicyNetwork, QNetwork
from drl.learning.tables import QTable
from drl.policy.files import is_built_in, read_snapshot, rebuilt_network
from drl.spaces.structure import leaf
from drl.terminal.progress import notify


class _Port:
    """A network, with what it takes to feed it."""

    def __init__(self, network: PolicyNetwork) -> None:
        self.network: Any = network
        self.codec = codec = network.observations
        self.row = codec.empty(1)
        self.write = codec.writer(self.row)
        self.chooser = functools.cache(functools.partial(Chooser, network, Engine(notify=notify)))
        # Each size of batch would need a build, and a batch gains little from one.
        self.for_batches = functools.cache(
            functools.partial(Chooser, network, Engine(compile=False))
        )


class Policy:
    """Maps a raw observation to an action for `env.step`, or a batch of them to a batch.

    A batch is a list of observations, or is laid out as a Gymnasium vector env lays it out.
    """

    def __init__(self, network: PolicyNetwork, wrappers: dict[str, Any]) -> None:
        self.network, self.wrappers, self._codec = network, wrappers, network.observations
        self.observation_space, self.action_space = self._codec.space, network.actions.space
        self.standardize = wrappers["standardize"]
        """The work of a `NormalizeObservation` that training had around its env."""
        self._missing = wrappers["needed"]
        self._as_trained, self._lock = _Port(network), threading.Lock()
        self._rng = np.random.default_rng()
        self._memory: np.ndarray | None = None

    def __call__(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The best action or, with `sample`, one drawn from the policy's distribution."""
        port, codec = self._as_trained if mask is None else self._masked, self.network.actions
        with self._lock:
            rows = self.pack(observation, mask)
            choose = (port.chooser if rows is port.row else port.for_batches)(sample)
            actions = choose(rows, (self._rng,))
            if port.codec.memory_size:
                self._memory = port.codec.memory(rows).copy()
        return codec.decode(actions)[0] if rows is port.row else codec.decode_batch(actions)

    @functools.cached_property
    def _masked(self) -> _Port:
        """A policy that learnt without masks can still obey one."""
        network, codec = self.network, self._codec
        if codec.mask_size:
            return self._as_trained
        if not (network.actions.mask_size and is_built_in(network)):
            raise RunError("This policy has no discrete action, or its network takes no mask.")
        extended = codec.extended(network.actions.mask_size, codec.memory_size)
        return _Port(copy.deepcopy(network, {id(codec): extended}))

    def reset(self, ended: Any = None, seed: int | None = None) -> None:
        """Begin an episode, or in a batch those that `ended` flags. `seed` is for sampling."""
        if ended is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[ended] = 0.0
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One for each action, minus infinity if it is illegal. Memory does not move on."""
        if not isinstance(self.network, QNetwork | QTable):
            raise RunError("Only the policies of DQN and of tabular agents hold Q-values.")
        scale = getattr(self.network, "reward_scale", 1.0)
        return self._look(lambda network, rows: network(rows) / scale, observation, mask)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Of each discrete action, laid out as a flat mask is. Memory does not move on."""
        if not (isinstance(self.network, Actor) and self.network.actions.mask_size):
            raise RunError("Only a policy gradient's discrete actions have probabilities.")

        def chances(actor: Actor, rows: Tensor) -> Tensor:
            found: Any = actor.distribution(rows)
            return torch.cat((found.choices if isinstance(found, Mixed) else found).logs(), 1).exp()

        return self._look(chances, observation, mask)

    def prepare(self, env: Any) -> None:
        """Give `env`'s wrappers their state from training. The policy then takes what it shows."""
        WrapperState(env).load(self.wrappers["state"], frozen=True)
        if self.standardize and WrapperState(env).standardization():
            self.standardize = None
        self._missing = None

    def chooser(self, sample: bool = False) -> Chooser:
        return self._as_trained.chooser(sample)

    def pack(self, observation: Any, mask: Any) -> np.ndarray:
        """The rows that the network takes."""
        if self._missing:
            raise RunError(
                f"This policy was trained on what {', '.join(self._missing)} had learnt by then."
                " Call policy.prepare(env) once, with the wrapped env that it is to play."
            )
        if self.standardize:
            observation = self._standardized(np.asarray(observation))
        port = self._as_trained if mask is None else self._masked
        codec, rows = port.codec, port.row
        if type(observation) is np.ndarray and observation.shape == codec.space.shape:
            port.write(0, observation)
        elif type(observation) is list and observation and self._count(observation[0]) == 0:
            write = codec.writer(rows := codec.empty(len(observation)))
            for index, each in enumerate(observation):
                write(index, each)
        elif count := self._count(observation):
            codec.write_batch(rows := codec.empty(count), observation)
        else:
            port.write(0, observation)
        if codec.mask_size:
            self._write_masks(codec.mask(rows), mask, is_batch=rows is not port.row)
        if codec.memory_size:
            self._write_memory(codec.memory(rows))
        return rows

    def _count(self, value: Any) -> int | None:
        """0 for one observation, the size of a batch, or None for what is neither."""
        part = self._codec.parts[0]
        try:
            shape = np.shape(leaf(value, part.path))
        except (LookupError, TypeError, ValueError):
            return None
        return 0 if shape == part.shape else shape[0] if shape and shape[1:] == part.shape else None

    def _write_masks(self, columns: np.ndarray, mask: Any, is_batch: bool) -> None:
        actions = self.network.actions
        if mask is None:
            raise RunError(
                "This policy was trained with action masks, so it needs one:"
                ' policy(observation, mask=info["action_mask"]) or mask=env.action_masks()'
            )
        masks = mask if is_batch else [mask]
        if len(masks) != len(columns):
            raise BrokenEnv(f"there are {len(masks)} masks for {len(columns)} observations")
        for index, each in enumerate(masks):
            columns[index] = flags = actions.flat_mask(each)
            if not actions.leaves_a_choice(flags):
                raise BrokenEnv("the action mask allows no action")

    def _write_memory(self, columns: np.ndarray) -> None:
        if self._memory is not None and len(self._memory) != len(columns):
            raise RunError(
                f"This policy remembers {len(self._memory)} episodes, but was given {len(columns)}"
                " observations. Call policy.reset() first."
            )
        columns[:] = 0.0 if self._memory is None else self._memory

    def _look(self, function: Callable[[Any, Tensor], Tensor], observation: Any, mask: Any) -> Any:
        port = self._as_trained if mask is None else self._masked
        with self._lock, torch.no_grad(), torch.device("cpu"):
            rows = self.pack(observation, mask)
            values = function(port.network, torch.from_numpy(rows)).numpy()
        return values[0] if rows is port.row else values

    def _standardized(self, raw: np.ndarray) -> np.ndarray:
        mean, spread = self.standardize["mean"], self.standardize["spread"]
        if mean.shape not in (raw.shape, raw.shape[1:]):
            return raw  # To be refused.
        values = np.float32((raw - mean) / spread)
        if np.abs(raw).max() < 10 and np.median(np.abs(values)) > 20:
            raise RunError(
                "This observation seems standardised already, and the policy takes raw ones."
                " Leave NormalizeObservation off the env, or call policy.prepare(env) once."
            )
        return np.asarray(values)


def load_policy(
    path: str | Path,
    network: type[PolicyNetwork] | None = None,
    encoder: type[nn.Module] | None = None,
) -> Policy:
    """Load a run's saved policy onto the CPU.

    Nothing that a file names is ever imported. So pass `network` for an agent with its own
    `PolicyNetwork` class, and for an `agent.encoder` import its module first or pass `encoder`.
    """
    with torch.device("cpu"):
        saved = read_snapshot(path)
    return Policy(rebuilt_network(saved, network, encoder), saved["wrappers"])
