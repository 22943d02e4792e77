"""Stochastic policies."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from drl.learning.distributions import Distribution, Gaussian, Head
from drl.learning.encoder import Body
from drl.learning.networks import LayeredPolicy
from drl.learning.recurrent import Observations
from drl.learning.torsos import Activation, initialize_orthogonal
from drl.spaces import ActionCodec, ObservationCodec


class Actor(LayeredPolicy):
    """The policy of the policy-gradient agents, for any action space."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "tanh",
        spread: float | None = 1.0,
        body: Body | None = None,
        *,
        log_std: float = 0.0,
    ) -> None:
        super().__init__(observations, actions, hidden, activation, spread, body)
        self.head = Head(actions, log_std)
        self.layers = self.make_layers(self.encoder.size, self.head.size)
        initialize_orthogonal(self.layers, last_gain=0.01)

    def forward(self, observations: Observations) -> Tensor:
        return self.layers(self.encoder(observations))

    def distribution(self, observations: Observations) -> Distribution:
        return self.head.forward(self(observations), self.mask_in(observations))

    def draw_noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.head.noise(count, rng)

    def sample(self, observations: Observations, noise: Tensor) -> Tensor:
        return self.distribution(observations).sample(noise)

    def greedy(self, observations: Observations) -> Tensor:
        return self.distribution(observations).mode()


class SquashedActor(LayeredPolicy):
    """tanh of a normal whose mean and spread depend on the observation (Haarnoja et al., 2018)."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "relu",
        spread: float | None = 1.0,
        body: Body | None = None,
    ) -> None:
        super().__init__(observations, actions, hidden, activation, spread, body)
        (self.size,) = actions.shape
        self.layers = self.make_layers(self.encoder.size, 2 * self.size)

    def forward(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample from standard normal `noise`, and its log-density."""
        normal = self._normal(observations)
        unsquashed = normal.sample(noise)
        # log(1 - tanh(u)^2), in a form that stays finite for large u.
        log_slope = 2 * (math.log(2) - unsquashed - nn.functional.softplus(-2 * unsquashed))
        return torch.tanh(unsquashed), normal.log_density(noise) - log_slope.sum(1)

    def draw_noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.size), np.float32)

    def sample(self, observations: Observations, noise: Tensor) -> Tensor:
        return self._normal(observations).sample(noise).tanh()

    def greedy(self, observations: Observations) -> Tensor:
        return self._normal(observations).mode().tanh()

    def _normal(self, observations: Observations) -> Gaussian:
        outputs = self.layers(self.encoder(observations))
        return Gaussian(outputs[:, : self.size], outputs[:, self.size :].clamp(-20.0, 2.0))


class DeterministicActor(LayeredPolicy):
    """One action for each observation, within the bounds."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "relu",
        spread: float | None = 1.0,
        body: Body | None = None,
    ) -> None:
        super().__init__(observations, actions, hidden, activation, spread, body)
        (self.size,) = actions.shape
        self.layers = self.make_layers(self.encoder.size, self.size)

    def forward(self, observations: Observations) -> Tensor:
        return self.unsquashed(observations).tanh()

    def unsquashed(self, observations: Observations) -> Tensor:
        return self.layers(self.encoder(observations))

    def greedy(self, observations: Observations) -> Tensor:
        return self(observations)
