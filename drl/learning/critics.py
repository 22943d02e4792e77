"""Networks that estimate values for an actor. Each is built the way that its actor is."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from drl.learning.actors import Actor
from drl.learning.distributions import Distribution
from drl.learning.dynamics import Dynamics
from drl.learning.networks import LayeredPolicy
from drl.learning.recurrent import Observations
from drl.learning.torsos import Torso


class Critic(nn.Module):
    """V(s) or, given `action_size`, Q(s, a) for a continuous action."""

    def __init__(
        self, actor: LayeredPolicy, action_size: int = 0, torso: Torso | None = None
    ) -> None:
        super().__init__()
        self.encoder = actor.encoder.sibling()
        self.layers = actor.make_layers(self.encoder.size + action_size, 1, torso)

    def forward(self, observations: Observations, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(observations)
        if actions is not None:
            features = torch.cat([features, actions], 1)
        return self.layers(features).squeeze(1)


class ValueHead(nn.Module):
    """V(s) from the actor's last hidden layer, so that the two share all that comes before."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.layers = nn.Linear(actor.layers[-1].in_features, 1)  # type: ignore[arg-type]


def value(actor: Actor, critic: Critic | ValueHead, observations: Observations) -> Tensor:
    if isinstance(critic, ValueHead):
        return policy_and_value(actor, critic, observations)[1]
    return critic(observations)


def policy_and_value(
    actor: Actor, critic: Critic | ValueHead, observations: Observations
) -> tuple[Distribution, Tensor]:
    if not isinstance(critic, ValueHead):
        return actor.distribution(observations), critic(observations)
    *trunk, last = actor.layers
    hidden = actor.encoder(observations)
    for layer in trunk:
        hidden = layer(hidden)
    return actor.head(last(hidden), actor.mask_in(observations)), critic.layers(hidden).squeeze(1)


class Ensemble(nn.Module):
    """Several estimates of Q(s, a), stacked. Their minimum counters overestimation.

    Each layer is one product for all, so that threads take a member each and share no data.
    """

    def __init__(self, critics: Sequence[Critic], dynamics: Dynamics | None = None) -> None:
        """With `dynamics`, each critic takes what that predicts after the action."""
        super().__init__()
        self.encoders = nn.ModuleList(critic.encoder for critic in critics)
        self.layers = _stacked([critic.layers for critic in critics])
        self.dynamics = dynamics

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        shared = [actions]
        if self.dynamics:
            # An actor's gradient passes through the model, but a TD error must not train it.
            with torch.set_grad_enabled(actions.requires_grad):
                shared.append(self.dynamics(observations, actions))
        inputs = [torch.cat([encoder(observations), *shared], 1) for encoder in self.encoders]
        return self.layers(torch.stack(inputs)).squeeze(2)


def _stacked(layers: Sequence[Any]) -> nn.Module:
    """One layer that does the work of all, on inputs of [member, sample, feature]."""
    first = layers[0]
    if isinstance(first, nn.Sequential):
        return type(first)(*map(_stacked, zip(*layers, strict=True)))
    return _Stacked(layers) if isinstance(first, nn.Linear | nn.LayerNorm) else first


class _Stacked(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear | nn.LayerNorm]) -> None:
        super().__init__()
        self.is_linear = isinstance(layers[0], nn.Linear)
        self.weight = nn.Parameter(torch.stack([layer.weight for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias[:, None] for layer in layers]))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_linear:
            return torch.baddbmm(self.bias.mT, inputs, self.weight.mT)
        standard = nn.functional.layer_norm(inputs, inputs.shape[-1:])
        return standard * self.weight[:, None] + self.bias.mT
