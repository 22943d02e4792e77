"""Distributions over a batch of actions. Noise is an argument, so sampling is a plain function."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from drl.learning.losses import only_legal, pick
from drl.spaces import ActionCodec

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """A softmax for each choice in an action. A logit of minus infinity is never chosen."""

    def __init__(self, logits: Tensor, actions: ActionCodec) -> None:
        self.logits, self._actions = logits, actions
        self._logs: list[Tensor] = []

    def mode(self) -> Tensor:
        if not self._actions.shape:
            return self.logits.argmax(1)
        return torch.stack([self.logits[:, a:b].argmax(1) for a, b in self._actions.spans], 1)

    def sample(self, noise: Tensor) -> Tensor:
        return Categorical(self.logits + noise, self._actions).mode()  # The Gumbel-max trick.

    def log_prob(self, actions: Tensor) -> Tensor:
        choices = actions.view(len(actions), -1)
        first, *rest = [pick(logs, choices[:, i]) for i, logs in enumerate(self.logs())]
        return sum(rest, first)

    def entropy(self) -> Tensor:
        # An impossible choice adds nothing, where 0 times its log would be NaN.
        first, *rest = [-(logs.exp() * logs.clamp(min=-1e30)).sum(1) for logs in self.logs()]
        return sum(rest, first)

    def logs(self) -> list[Tensor]:
        """For each choice, the log-probabilities of its alternatives."""
        if not self._logs:
            self._logs = [self.logits[:, a:b].log_softmax(1) for a, b in self._actions.spans]
        return self._logs


class Gaussian(NamedTuple):
    """Independent normals."""

    means: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.means

    def sample(self, noise: Tensor) -> Tensor:
        return self.means + self.log_std.exp() * noise

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_density((actions - self.means) * (-self.log_std).exp())

    def log_density(self, noise: Tensor) -> Tensor:
        """Of the sample that this noise gives."""
        return (-0.5 * noise.square() - self.log_std - _HALF_LOG_TWO_PI).sum(1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum(-1).expand(len(self.means))


class Mixed(NamedTuple):
    """Choices and numbers, drawn independently."""

    choices: Categorical
    numbers: Gaussian

    def mode(self) -> Tensor:
        return torch.cat([self.choices.mode().float(), self.numbers.mode()], 1)

    def sample(self, noise: Tensor) -> Tensor:
        count = self.numbers.means.shape[1]
        choices = self.choices.sample(noise[:, :-count])
        return torch.cat([choices.float(), self.numbers.sample(noise[:, -count:])], 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        count = self.numbers.means.shape[1]
        choices, numbers = actions[:, :-count].long(), actions[:, -count:]
        return self.choices.log_prob(choices) + self.numbers.log_prob(numbers)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.numbers.entropy()


Distribution = Categorical | Gaussian | Mixed


class Head(nn.Module):
    """Reads a network's outputs as logits, then means. Spreads are learnt, one for each number."""

    def __init__(self, actions: ActionCodec, log_std: float = 0.0) -> None:
        super().__init__()
        self.actions, self.logit_count = actions, actions.mask_size
        self.size = self.logit_count + len(actions.low)
        if actions.continuous:
            self.log_std = nn.Parameter(torch.full(actions.low.shape, log_std))

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        count = self.logit_count
        if not count:
            return Gaussian(outputs, self.log_std)
        if count == self.size:
            return Categorical(only_legal(outputs, mask), self.actions)
        choices = Categorical(only_legal(outputs[:, :count], mask), self.actions)
        return Mixed(choices, Gaussian(outputs[:, count:], self.log_std))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not self.logit_count:
            return rng.standard_normal((count, self.size), np.float32)
        noise = rng.gumbel(size=(count, self.size)).astype(np.float32)
        if numbers := self.size - self.logit_count:
            noise[:, -numbers:] = rng.standard_normal((count, numbers), np.float32)
        return noise
