"""What the training loop expects of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from drl.engine import Engine
from drl.learning import schedules
from drl.learning.buffer import Buffer
from drl.learning.networks import Activation, PolicyNetwork
from drl.learning.optimizer import Optimizer, TargetNetwork
from drl.learning.stateful import Stateful
from drl.learning.transition import Transition
from drl.settings import Count, Fraction, NonNegative, Positive, PositiveCount, Settings
from drl.spaces import ActionCodec, ObservationCodec

Metrics = Mapping[str, Tensor | float]
_NOTHING = nullcontext()


class AgentSettings(Settings):
    name: str
    """Labels run folders and reports."""
    target: str
    """The agent's class, as `module:Class`."""
    gamma: Fraction = 0.99
    """The discount on each later reward."""
    lr: Positive = 1e-3
    """The learning rate."""
    lr_decay_steps: Count = 0
    """Steps over which learning rates fall linearly; 0 keeps them constant."""
    lr_final_fraction: Fraction = 0.05
    """The fraction of each learning rate that is left after that."""

    def lr_factor(self, steps: int) -> float:
        return schedules.linear(1.0, self.lr_final_fraction, self.lr_decay_steps, steps)


class NetworkSettings(AgentSettings):
    hidden: list[PositiveCount] = [64, 64]
    """The widths of the hidden layers; `[]` is a linear model."""
    activation: Activation = "relu"
    """The hidden layers' nonlinearity."""
    normalize_observations: bool = True
    """Standardise numeric observations by running statistics, which are saved with the policy."""
    observation_spread: Positive = 1.0
    """The spread that they are given. A larger one lets a network see finer differences."""
    max_grad_norm: Positive | None = None
    """Longer gradients are scaled down to this length."""

    @property
    def architecture(self) -> tuple[list[int], Activation, float | None]:
        """What the built-in policy networks take after the spaces."""
        spread = self.observation_spread if self.normalize_observations else None
        return self.hidden, self.activation, spread


class OptimizerSettings(NetworkSettings):
    weight_decay: NonNegative = 0.0
    """Each update shrinks the weights by this fraction of the learning rate."""

    def optimizer_for(self, network: nn.Module, **options: Any) -> Optimizer:
        limit, decay = self.max_grad_norm, self.weight_decay
        return Optimizer(network, max_grad_norm=limit, weight_decay=decay, **options)


@dataclass(frozen=True)
class Setup:
    observations: ObservationCodec
    actions: ActionCodec
    num_envs: int
    engine: Engine
    seed: int


class Agent(Stateful, ABC):
    """Acts and learns, batched over envs.

    It is constructed with the run's device as torch's default. Its `state_dict` must hold all
    that affects what it does next, which `Stateful` arranges for ordinary attributes.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete", "MultiDiscrete", "Box", "unbounded Box")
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
        return _NOTHING

    def cut_episodes(self, envs: list[int]) -> None:
        """These envs could not be restored on a resume, and have begun new episodes."""
        for module in self.modules():
            if isinstance(module, Buffer):
                module.truncate_latest(envs)

    def start_from(self, weights: dict[str, Any]) -> None:
        """Begin with another run's policy."""
        self.policy.load_state_dict(weights)
        for module in self.modules():
            if isinstance(module, TargetNetwork):
                module.follow(1.0)
