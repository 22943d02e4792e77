"""What the policy-gradient agents are made of: an actor, a critic, and an optimiser for each."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from drl.agents.base import Agent, Setup
from drl.agents.settings import OptimizerSettings
from drl.learning.actors import Actor
from drl.learning.critics import Critic, ValueHead, value
from drl.learning.exploration import Hold
from drl.learning.recurrent import MemorySettings, Observations
from drl.learning.torsos import Activation, initialize_orthogonal
from drl.settings import Fraction, NonNegative, Positive, PositiveCount

ANY_ACTIONS = (*Agent.action_kinds, "Dict or Tuple")


class PolicyGradientSettings(OptimizerSettings):
    activation: Activation = "tanh"
    """The hidden layers' nonlinearity."""
    shared_trunk: bool = False
    """The critic is one linear layer on the actor's last hidden one, not a network of its own."""
    critic_weight: Positive = 1.0
    """Multiplies the critic's loss, which matters where it trains a shared trunk."""
    critic_lr: Positive | None = None
    """The critic's learning rate; by default `lr`, which is the actor's."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """`sgd` takes plain gradient steps."""
    entropy_weight: NonNegative = 0.0
    """The bonus for keeping the policy random."""
    normalize_advantages: bool = True
    """Standardise the advantages of each batch."""
    log_std: float = 0.0
    """For continuous actions, the log of the first spread, in half-widths of their range."""

    noise_hold: Hold = 1
    """Exploration's noise is now and then held for up to this many steps."""

    @property
    def memory_columns(self) -> int:
        return super().memory_columns * (1 if self.shared_trunk else 2)


class RolloutSettings(MemorySettings, PolicyGradientSettings):
    rollout_steps: PositiveCount = 128
    """Steps, summed over envs, that are gathered for each round of learning."""
    gae_lambda: Fraction = 0.95
    """From the one-step TD error at 0 to the whole rollout's return at 1."""
    normalize_rewards: bool = True
    """Scale rewards by the running spread of returns. Logged returns are never scaled."""
    entropy_weight: NonNegative = 0.01
    """The bonus for keeping the policy random."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this length."""


def actor_and_critic(
    config: PolicyGradientSettings, setup: Setup
) -> tuple[Actor, Critic | ValueHead]:
    actor = Actor(setup.observations, setup.actions, *config.architecture, log_std=config.log_std)
    critic = ValueHead(actor) if config.shared_trunk else Critic(actor)
    initialize_orthogonal(critic.layers, last_gain=1.0)
    return actor, critic


def sampler(agent: Any, setup: Setup) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From rows and noise to actions drawn from `agent.policy`."""
    critic_remembers = setup.observations.memory_size and not agent.config.shared_trunk

    def sample(observations: Observations, noise: Tensor) -> Tensor:
        actions = agent.policy.sample(observations, noise)
        if critic_remembers:
            agent.critic.encoder(observations)  # Which moves its memory on as well.
        return actions

    return setup.acting(sample)


def appraiser(agent: Any, setup: Setup) -> Callable[[np.ndarray], np.ndarray]:
    """From rows to their values by `agent.critic`."""
    return setup.engine.inference(lambda rows: value(agent.policy, agent.critic, rows))


class Optimizers(nn.Module):
    def __init__(self, config: PolicyGradientSettings, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.actor = config.optimizer_for(actor, kind=config.optimizer, eps=1e-5)
        self.critic = config.optimizer_for(critic, kind=config.optimizer, eps=1e-5)

    def minimize(self, losses: dict[str, Tensor], lr_factor: Tensor) -> None:
        gradients = self.gradients(losses)
        self.step(gradients["actor"], gradients.get("critic"), lr_factor)

    def gradients(self, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        if "loss/critic" not in losses:
            return {"actor": self.actor.gradient(losses["loss/actor"])}
        total = losses["loss/actor"] + self.config.critic_weight * losses["loss/critic"]
        return {"actor": self.actor.gradient(total), "critic": self.critic.gradient(total)}

    def step(self, actor: Tensor, critic: Tensor | None, lr_factor: Tensor | float) -> None:
        self.actor.step(actor, lr_factor * self.config.lr)
        if critic is not None:
            self.critic.step(critic, lr_factor * (self.config.critic_lr or self.config.lr))
