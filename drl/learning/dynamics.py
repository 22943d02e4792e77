"""A learnt model of where an action leads, as a further input to critics (Ota et al., 2020).

A TD error is one noisy number for each sample, and a successor is many exact ones. So a model soon
knows what an action does, and a critic has only to learn what the outcome is worth.
"""

import torch
from torch import Tensor, nn

from drl.errors import ConfigError
from drl.learning.buffer import Batch
from drl.learning.encoder import number_count, numbers_in
from drl.learning.losses import difference
from drl.learning.networks import LayeredPolicy
from drl.learning.torsos import mlp


class Dynamics(nn.Module):
    """Predicts the next observation's numeric entries, in the units that networks see."""

    def __init__(self, actor: LayeredPolicy) -> None:
        super().__init__()
        self.size, self.normalizer = number_count(actor.observations), actor.encoder.normalizer
        if not self.size:
            raise ConfigError("agent.dynamics=true needs observations with numbers in them.")
        self._codec, inputs = actor.observations, self.size + len(actor.actions.low)
        # Smooth, since an actor follows its slope.
        self.layers = mlp(inputs, actor.arguments["hidden"], self.size, "elu")

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        now = self._numbers(observations)
        return now + self.layers(torch.cat([now, actions], 1))

    def loss(self, stored: Batch, indices: Tensor) -> Tensor:
        predicted = self(stored.observation[indices], stored.action[indices])
        successors = self._numbers(stored.next_observation[indices])
        return difference(predicted, successors).square().mean()

    def _numbers(self, rows: Tensor) -> Tensor:
        numbers = numbers_in(self._codec, rows)
        return self.normalizer(numbers) if self.normalizer else numbers
