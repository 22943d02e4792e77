"""Networks that estimate values, and the base of everything that can be saved as a policy."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from drl.learning.encoder import Encoder, number_count
from drl.learning.memory import require_memory
from drl.learning.normalization import Normalizer
from drl.learning.stateful import Stateful
from drl.spaces import ActionCodec, ObservationCodec

Activation = Literal["relu", "tanh"]
Form = Literal["plain", "dueling", "action_input"]


class PolicyNetwork(Stateful):
    """The part of an agent that is evaluated and saved in `policy.pt`."""

    def __init__(
        self, observations: ObservationCodec, actions: ActionCodec, **arguments: Any
    ) -> None:
        """`arguments` are the subclass's other constructor arguments, as plain data."""
        super().__init__()
        self.observations, self.actions, self._arguments = observations, actions, arguments

    @property
    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def greedy(self, observations: Tensor) -> Tensor:
        """The best action for each packed observation, without exploration."""
        raise NotImplementedError


def make_normalizer(observations: ObservationCodec, spread: float | None) -> Normalizer | None:
    size = number_count(observations)
    return Normalizer(size, spread) if spread and size else None


def mlp(inputs: int, hidden: Sequence[int], outputs: int, activation: Activation) -> nn.Sequential:
    """With no hidden layers, a linear map."""
    shapes = list(itertools.pairwise([inputs, *hidden, outputs]))
    # Weights, gradients, Adam's moments and a target: about eight floats for each weight.
    require_memory(32 * sum(a * b for a, b in shapes), f"agent.hidden={list(hidden)}")
    layers: list[nn.Module] = []
    for fan_in, fan_out in shapes:
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU() if activation == "relu" else nn.Tanh()]
    return nn.Sequential(*layers[:-1])


def initialize_orthogonal(layers: nn.Sequential, last_gain: float) -> None:
    """The start that policy gradients learn best from (Andrychowicz et al., 2021)."""
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    for layer in linear:
        nn.init.orthogonal_(layer.weight, last_gain if layer is linear[-1] else 2**0.5)  # type: ignore[arg-type]
        nn.init.zeros_(layer.bias)


class QNetwork(PolicyNetwork):
    """Q(s, a) for every discrete action a."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "relu",
        spread: float | None = 1.0,
        form: Form = "plain",
        value_scale: float = 1.0,
    ) -> None:
        super().__init__(
            observations,
            actions,
            hidden=list(hidden),
            activation=activation,
            spread=spread,
            form=form,
            value_scale=value_scale,
        )
        self.form, self.action_count = form, int(actions.sizes[0])
        self._value_scale = value_scale
        self.encoder = Encoder(observations, make_normalizer(observations, spread))
        inputs, outputs = self.encoder.size, self.action_count + (form == "dueling")
        if form == "action_input":
            inputs, outputs = inputs + self.action_count, 1
            self._one_hots = torch.eye(self.action_count)
        self.layers = mlp(inputs, hidden, outputs, activation)

    def forward(self, observations: Tensor) -> Tensor:
        scores = self._scores(observations)
        if self.form != "dueling":
            return scores
        # Wang et al. (2016): a state's value, plus each action's advantage over the mean.
        advantages, value = scores[:, :-1], scores[:, -1:]
        return value * self._value_scale + advantages - advantages.mean(1, keepdim=True)

    def greedy(self, observations: Tensor) -> Tensor:
        # The dueling value and mean are the same for every action, so they can be left out.
        return self._scores(observations)[:, : self.action_count].argmax(1)

    def _scores(self, observations: Tensor) -> Tensor:
        features = self.encoder(observations)
        if self.form == "action_input":
            states = features[:, None].expand(-1, self.action_count, -1)
            pairs = torch.cat([states, self._one_hots.expand(features.shape[0], -1, -1)], 2)
            features = pairs.flatten(0, 1)
        scores: Tensor = self.layers(features)
        return scores.view(-1, self.action_count) if self.form == "action_input" else scores


class Critic(nn.Module):
    """V(s) or, given `action_size`, Q(s, a) for a continuous action."""

    def __init__(
        self, like: Encoder, hidden: Sequence[int], activation: Activation, action_size: int = 0
    ) -> None:
        """It reads the same observations as `like`, and shares its normalizer."""
        super().__init__()
        self.encoder = Encoder(like.codec, like.normalizer)
        self.layers = mlp(self.encoder.size + action_size, hidden, 1, activation)

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(observations)
        if actions is not None:
            features = torch.cat([features, actions], 1)
        values: Tensor = self.layers(features)
        return values.squeeze(1)


class TwinCritic(nn.Module):
    """Two estimates of Q(s, a), stacked. Their minimum counters overestimation.

    Each layer is one product for both, so that two threads take a twin each and share no data.
    """

    def __init__(
        self, like: Encoder, hidden: Sequence[int], activation: Activation, action_size: int
    ) -> None:
        super().__init__()
        twins = [Critic(like, hidden, activation, action_size) for _ in range(2)]
        self.encoders = nn.ModuleList(twin.encoder for twin in twins)
        pairs = zip(*(twin.layers for twin in twins), strict=True)
        self.layers = nn.Sequential(
            *(StackedLinear(pair) if isinstance(pair[0], nn.Linear) else pair[0] for pair in pairs)
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = [torch.cat([encoder(observations), actions], 1) for encoder in self.encoders]
        values: Tensor = self.layers(torch.stack(inputs))
        return values.squeeze(2)


class StackedLinear(nn.Module):
    """W x + b for several layers of one shape, on inputs of [layer, sample, feature]."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias[:, None] for layer in layers]))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.mT, inputs, self.weight.mT)
