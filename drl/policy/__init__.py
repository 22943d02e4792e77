"""A trained policy, as users call it."""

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
from drl.policy.files import read_snapshot, rebuilt_network
from drl.spaces.structure import leaf
from drl.terminal.progress import notify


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
        self._chooser = functools.cache(functools.partial(Chooser, network, Engine(notify=notify)))
        # Each size of batch would need a build, and a batch gains little from one.
        self._plain = functools.cache(functools.partial(Chooser, network, Engine(compile=False)))
        self._row, self._lock = self._codec.empty(1), threading.Lock()
        self._write, self._rng = self._codec.writer(self._row), np.random.default_rng()
        self._memory: np.ndarray | None = None

    def __call__(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The best action or, with `sample`, one drawn from the policy's distribution."""
        with self._lock:
            rows = self.pack(observation, mask)
            choose = (self._chooser if rows is self._row else self._plain)(sample)
            actions = choose(rows, [self._rng])
            if self._codec.memory_size:
                self._memory = self._codec.memory(rows).copy()
        codec = self.network.actions
        return codec.decode(actions)[0] if rows is self._row else codec.decode_batch(actions)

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
        return self._look(self.network, observation, mask)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Of each discrete action, laid out as a flat mask is. Memory does not move on."""
        actor = self.network
        if not (isinstance(actor, Actor) and actor.actions.mask_size):
            raise RunError("Only a policy gradient's discrete actions have probabilities.")

        def chances(rows: Tensor) -> Tensor:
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
        return self._chooser(sample)

    def pack(self, observation: Any, mask: Any) -> np.ndarray:
        """The rows that the network takes."""
        if self._missing:
            raise RunError(
                f"This policy was trained on what {', '.join(self._missing)} had learnt by then."
                " Call policy.prepare(env) once, with the wrapped env that it is to play."
            )
        if self.standardize:
            observation = self._standardized(np.asarray(observation))
        codec, rows = self._codec, self._row
        if type(observation) is list and observation and self._count(observation[0]) == 0:
            write = codec.writer(rows := codec.empty(len(observation)))
            for index, each in enumerate(observation):
                write(index, each)
        elif count := self._count(observation):
            codec.write_batch(rows := codec.empty(count), observation)
        else:
            self._write(0, observation)
        if codec.mask_size or mask is not None:
            self._write_masks(rows, mask)
        if codec.memory_size:
            self._write_memory(rows)
        return rows

    def _count(self, value: Any) -> int | None:
        """0 for one observation, the size of a batch, or None for what is neither."""
        part = self._codec.parts[0]
        try:
            shape = np.shape(leaf(value, part.path))
        except (LookupError, TypeError, ValueError):
            return None
        return 0 if shape == part.shape else shape[0] if shape and shape[1:] == part.shape else None

    def _write_masks(self, rows: np.ndarray, mask: Any) -> None:
        actions, columns = self.network.actions, self._codec.mask(rows)
        if mask is None:
            raise RunError(
                "This policy was trained with action masks, so it needs one:"
                ' policy(observation, mask=info["action_mask"]) or mask=env.action_masks()'
            )
        if columns is None:
            raise RunError("This policy was trained without action masks, so it takes none.")
        masks = [mask] if rows is self._row else mask
        if len(masks) != len(rows):
            raise BrokenEnv(f"there are {len(masks)} masks for {len(rows)} observations")
        for index, each in enumerate(masks):
            columns[index] = flags = actions.flat_mask(each)
            if not actions.leaves_a_choice(flags):
                raise BrokenEnv("the action mask allows no action")

    def _write_memory(self, rows: np.ndarray) -> None:
        if self._memory is not None and len(self._memory) != len(rows):
            raise RunError(
                f"This policy remembers {len(self._memory)} episodes, but was given {len(rows)}"
                " observations. Call policy.reset() first."
            )
        self._codec.memory(rows)[:] = 0.0 if self._memory is None else self._memory

    def _look(self, function: Callable[[Tensor], Tensor], observation: Any, mask: Any) -> Any:
        with self._lock, torch.no_grad(), torch.device("cpu"):
            rows = self.pack(observation, mask)
            values = function(torch.from_numpy(rows)).numpy()
        return values[0] if rows is self._row else values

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
