"""The settings that all agents share, and those of all that have networks."""

from typing import Annotated, Any, Self

import pydantic
from pydantic import Field
from torch import nn

from drl.config import ClassConfig
from drl.learning import schedules
from drl.learning.optimizer import Optimizer
from drl.learning.recurrent import MemorySettings, state_size
from drl.learning.torsos import Activation, Torso
from drl.settings import Count, Fraction, NonNegative, Positive, PositiveCount, Settings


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

    @property
    def memory_columns(self) -> int:
        """The floats in each row that hold the agent's memory."""
        return state_size(self.memory, self.memory_size) if isinstance(self, MemorySettings) else 0


class NetworkSettings(AgentSettings):
    encoder: ClassConfig | None = None
    """Your own `nn.Module` from observations to features: `module:Class`, with any `kwargs`."""
    convolutions: list[Annotated[list[PositiveCount], Field(min_length=3, max_length=3)]] | None = (
        None
    )
    """For images, each layer's `[filters, size, stride]`; by default as in Mnih et al. (2015)."""
    hidden: list[PositiveCount] = [64, 64]
    """The widths of the hidden layers; `[]` is a linear model."""
    torso: Torso = "plain"
    """Each hidden layer is `plain`, has a `layer_norm`, or is a `residual` block."""
    activation: Activation = "relu"
    """The hidden layers' nonlinearity."""
    normalize_observations: bool = True
    """Standardise numeric observations by running statistics, which are saved with the policy.
    With an `encoder` of your own, the default is false."""
    damp_sparse: bool = False
    """As they are standardised, shrink the entries that are mostly 0, such as contact forces."""
    normalize_images: bool = False
    """Take the running mean image away from each image, and standardise what is left."""
    observation_spread: Positive = 1.0
    """The spread that they are given. A larger one lets a network see finer differences."""
    max_grad_norm: Positive | None = None
    """Longer gradients are scaled down to this length."""

    @pydantic.model_validator(mode="after")
    def _own_encoders_see_the_envs_values(self) -> Self:
        if self.encoder and "normalize_observations" not in self.model_fields_set:
            vars(self)["normalize_observations"] = False
        return self

    @property
    def architecture(self) -> tuple[Any, ...]:
        """What the built-in policy networks take after the spaces: `hidden`, `activation`, the
        observations' `spread` and, unless the network is a plain MLP, its `Body`."""
        spread = self.observation_spread if self.normalize_observations else None
        keys = {key for key in ("encoder", "normalize_images", "damp_sparse") if getattr(self, key)}
        keys |= {"convolutions"} if self.convolutions is not None else set()
        keys |= {"torso"} if self.torso != "plain" else set()
        keys |= {"memory", "memory_size"} if self.memory_columns else set()
        return self.hidden, self.activation, spread, *[self.model_dump(include=keys)] * bool(keys)


class OptimizerSettings(NetworkSettings):
    weight_decay: NonNegative = 0.0
    """Each update shrinks the weights by this fraction of the learning rate."""

    def optimizer_for(self, network: nn.Module, **options: Any) -> Optimizer:
        limit, decay = self.max_grad_norm, self.weight_decay
        return Optimizer(network, max_grad_norm=limit, weight_decay=decay, **options)
