"""What the policy-gradient agents have in common: an actor, a critic, and how they act."""

from typing import Literal

import numpy as np
from torch import Tensor

from drl.agents.base import Agent, OptimizerSettings, Setup
from drl.learning.actors import Actor
from drl.learning.networks import Activation, Critic, initialize_orthogonal
from drl.settings import NonNegative, Positive


class PolicyGradientSettings(OptimizerSettings):
    activation: Activation = "tanh"
    """The hidden layers' nonlinearity."""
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


class PolicyGradientAgent(Agent):
    policy: Actor

    def __init__(self, config: PolicyGradientSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.policy = Actor(setup.observations, setup.actions, *config.architecture, config.log_std)
        self.critic = Critic(self.policy.encoder, config.hidden, config.activation)
        initialize_orthogonal(self.critic.layers, last_gain=1.0)
        self.actor_optimizer = config.optimizer_for(self.policy, kind=config.optimizer, eps=1e-5)
        self.critic_optimizer = config.optimizer_for(self.critic, kind=config.optimizer, eps=1e-5)
        self._sample = setup.engine.inference(lambda *inputs: self.policy.sample(*inputs))
        self._value = setup.engine.inference(lambda rows: self.critic(rows))

    def act(self, observations: np.ndarray) -> np.ndarray:
        noise = self.policy.head.noise(len(observations), self.rng)
        return self._sample(observations, noise)

    def descend(
        self, actor_gradient: Tensor, critic_gradient: Tensor | None, factor: Tensor | float
    ) -> None:
        """Step both networks, at `factor` times their learning rates."""
        config = self.config
        self.actor_optimizer.step(actor_gradient, factor * config.lr)
        if critic_gradient is not None:
            self.critic_optimizer.step(critic_gradient, factor * (config.critic_lr or config.lr))
