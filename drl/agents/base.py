"""What the training loop expects of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from drl.agents.settings import AgentSettings, NetworkSettings
from drl.engine import Engine
from drl.learning.buffer import Buffer
from drl.learning.episodes import EpisodeStore
from drl.learning.networks import LayeredPolicy, PolicyNetwork
from drl.learning.optimizer import TargetNetwork
from drl.learning.recurrent import writing_memory
from drl.learning.replay import Replay
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec

__all__ = ["Agent", "AgentSettings", "Metrics", "NetworkSettings", "Setup"]

Metrics = Mapping[str, Tensor | float]
NOTHING = nullcontext()


@dataclass(frozen=True)
class Setup:
    observations: ObservationCodec
    actions: ActionCodec
    num_envs: int
    engine: Engine
    seed: int
    memory: np.ndarray
    """By env, what goes into the next row as the agent's memory."""
    env_method: Callable[[str], Callable[..., Any] | None] = lambda name: None
    """The env's `compute_reward` or `compute_terminated`, if it has that. Call it only later."""

    def acting(self, function: Callable[..., Tensor]) -> Callable[..., np.ndarray]:
        """`engine.inference` for the function that `act` calls, which also moves memory on."""
        if not self.observations.memory_size:
            return self.engine.inference(function)
        return writing_memory(self.engine, function, lambda _: self.memory)


class Agent(Stateful, ABC):
    """Acts and learns, batched over envs.

    It is constructed with the run's device as torch's default. Its `state_dict` must hold all
    that affects what it does next, which `Stateful` arranges for ordinary attributes.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete", "MultiDiscrete", "Box", "unbounded Box")
    honours_masks: ClassVar[bool] = False
    """It explores only among legal actions, so its rows may carry the env's masks."""
    tabular: ClassVar[bool] = False
    """Takes only finite observation spaces, and runs on the CPU."""

    policy: PolicyNetwork

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.config = config
        self.rng = np.random.default_rng(setup.seed)
        self.steps = 0

    @abstractmethod
    def act(self, observations: np.ndarray) -> np.ndarray:
        """One exploring action for each env."""

    @abstractmethod
    def observe(self, transition: Transition) -> Metrics | None:
        """Store the step and learn if it is time to. The latest metrics go to TensorBoard."""

    def meanwhile(self) -> AbstractContextManager[None]:
        """Entered while the envs step, between `act` and `observe`."""
        return NOTHING

    def current_metrics(self) -> Metrics:
        """Asked for at each point of the curves, for what changes with every step."""
        return {}

    def cut_episodes(self, envs: list[int]) -> None:
        """These envs could not be restored on a resume, and have begun new episodes."""
        parts = list(self.children())
        for part in parts:
            if isinstance(part, Buffer | EpisodeStore | Replay):
                part.cut_episodes(envs)
            else:
                parts.extend(part.children())

    def start_from(self, weights: dict[str, Any]) -> None:
        """Begin with another run's policy."""
        self.policy.load_state_dict(weights)
        if isinstance(self.policy, LayeredPolicy):
            self.policy.reward_scale = 1.0  # This run finds its own.
        for module in self.modules():
            if isinstance(module, TargetNetwork):
                module.follow(1.0)
