"""Stochastic policies. Their noise is an argument, so sampling is a plain function of tensors."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from drl.learning.encoder import Encoder
from drl.learning.losses import pick
from drl.learning.networks import (
    Activation,
    PolicyNetwork,
    initialize_orthogonal,
    make_normalizer,
    mlp,
)
from drl.spaces import ActionCodec, ObservationCodec

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(nn.Module):
    """A softmax over each entry of a Discrete, MultiDiscrete or MultiBinary action."""

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__()
        self.size, self._single = int(actions.sizes.sum()), actions.kind == "Discrete"
        self._spans = list(itertools.pairwise([0, *np.cumsum(actions.sizes).tolist()]))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.gumbel(size=(count, self.size)).astype(np.float32)

    def sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        return self.mode(logits + noise)  # The Gumbel-max trick.

    def mode(self, logits: Tensor) -> Tensor:
        if self._single:
            return logits.argmax(1)
        return torch.stack([logits[:, start:stop].argmax(1) for start, stop in self._spans], 1)

    def assess(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        choices = actions.view(len(actions), -1)
        log_probability = entropy = logits.new_zeros(())
        for entry, (start, stop) in enumerate(self._spans):
            logs = logits[:, start:stop].log_softmax(1)
            log_probability = log_probability + pick(logs, choices[:, entry])
            # An impossible choice adds nothing, where 0 times its log would be NaN.
            entropy = entropy - (logs.exp() * logs.clamp(min=-1e30)).sum(1)
        return log_probability, entropy


class Gaussian(nn.Module):
    """Independent normals whose spreads are learnt, the same for every observation."""

    def __init__(self, actions: ActionCodec, log_std: float = 0.0) -> None:
        super().__init__()
        (self.size,) = actions.shape
        self.log_std = nn.Parameter(torch.full(actions.shape, log_std))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.size), np.float32)

    def sample(self, means: Tensor, noise: Tensor) -> Tensor:
        return means + self.log_std.exp() * noise

    def mode(self, means: Tensor) -> Tensor:
        return means

    def assess(self, means: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        noise = (actions - means) * (-self.log_std).exp()
        entropy = (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum().expand(len(means))
        return _normal_log_density(noise, self.log_std), entropy


def _normal_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * noise.square() - log_std - _HALF_LOG_TWO_PI).sum(1)


class Actor(PolicyNetwork):
    """The policy of the policy-gradient agents, for any action space."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "tanh",
        spread: float | None = 1.0,
        log_std: float = 0.0,
    ) -> None:
        super().__init__(
            observations, actions, hidden=list(hidden), activation=activation, spread=spread
        )
        self.encoder = Encoder(observations, make_normalizer(observations, spread))
        self.head = Gaussian(actions, log_std) if actions.continuous else Categorical(actions)
        self.layers = mlp(self.encoder.size, hidden, self.head.size, activation)
        initialize_orthogonal(self.layers, last_gain=0.01)
        self.reward_scale = 1.0
        """What rewards were multiplied by while this policy learnt."""

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(self.encoder(observations))

    def sample(self, observations: Tensor, noise: Tensor) -> Tensor:
        """`noise` comes from `self.head.noise`."""
        return self.head.sample(self(observations), noise)

    def greedy(self, observations: Tensor) -> Tensor:
        return self.head.mode(self(observations))

    def assess(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the policy's entropy where it was taken."""
        return self.head.assess(self(observations), actions)


class SquashedActor(PolicyNetwork):
    """tanh of a normal whose mean and spread depend on the observation (Haarnoja et al., 2018)."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "relu",
        spread: float | None = 1.0,
    ) -> None:
        super().__init__(
            observations, actions, hidden=list(hidden), activation=activation, spread=spread
        )
        (self.size,) = actions.shape
        self.encoder = Encoder(observations, make_normalizer(observations, spread))
        self.layers = mlp(self.encoder.size, hidden, 2 * self.size, activation)

    def forward(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample from standard normal `noise`, and its log-density."""
        unsquashed, log_std = self._unsquashed(observations, noise)
        # log(1 - tanh(u)^2), in a form that stays finite for large u.
        log_slope = 2 * (math.log(2) - unsquashed - nn.functional.softplus(-2 * unsquashed))
        return unsquashed.tanh(), _normal_log_density(noise, log_std) - log_slope.sum(1)

    def sample(self, observations: Tensor, noise: Tensor) -> Tensor:
        return self._unsquashed(observations, noise)[0].tanh()

    def greedy(self, observations: Tensor) -> Tensor:
        means: Tensor = self.layers(self.encoder(observations))[:, : self.size]
        return means.tanh()

    def _unsquashed(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.layers(self.encoder(observations))
        log_std = outputs[:, self.size :].clamp(-20.0, 2.0)
        return outputs[:, : self.size] + log_std.exp() * noise, log_std
