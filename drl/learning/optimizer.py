"""Gradient steps and target networks, written as tensor operations that the engine can record.

Both work on all of a network's weights as one flat tensor, so they cost the same few operations
however many layers there are.
"""

import copy
from typing import Literal

import torch
from torch import Tensor, nn

from drl.learning.normalization import Normalizer


def flat_parameters(network: nn.Module) -> Tensor:
    """One tensor of which the network's trainable parameters are, from now on, views."""
    if "_flat_parameters" not in vars(network):
        parameters = [p for p in network.parameters() if p.requires_grad]
        flat = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(flat, parameters)
        vars(network)["_flat_parameters"] = flat
    return vars(network)["_flat_parameters"]


class Optimizer(nn.Module):
    """Adam (Kingma & Ba, 2015) as in `torch.optim.Adam`, or plain gradient descent."""

    mean: Tensor
    mean_square: Tensor
    corrections: Tensor

    def __init__(
        self,
        network: nn.Module,
        kind: Literal["adam", "sgd"] = "adam",
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
    ) -> None:
        super().__init__()
        self.kind, self.max_grad_norm, self.eps = kind, max_grad_norm, eps
        self.weights = flat_parameters(network)
        self._trained = [p for p in network.parameters() if p.requires_grad]
        self.register_buffer("mean", torch.zeros_like(self.weights))
        self.register_buffer("mean_square", torch.zeros_like(self.weights))
        # 1 - beta ** steps for each moment, kept as running values like the moments themselves.
        self.register_buffer("corrections", torch.zeros(2))
        self._rates = torch.tensor([1 - 0.9, 1 - 0.999])

    def minimize(self, loss: Tensor, lr: Tensor | float) -> None:
        self.step(self.gradient(loss), lr)

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    @torch.no_grad()
    def step(self, gradient: Tensor, lr: Tensor | float) -> None:
        if self.max_grad_norm is not None:
            norm = gradient.square().sum().sqrt()
            gradient = gradient * (norm + 1e-6).reciprocal().mul(self.max_grad_norm).clamp(max=1.0)
        if self.kind == "sgd":
            self.weights.sub_(gradient * lr)
            return
        # Without this, a dead unit's moments decay into denormals, which are slow on CPUs.
        gradient = gradient + 1e-16
        self.mean.add_((gradient - self.mean) * (1 - 0.9))
        self.mean_square.add_((gradient * gradient - self.mean_square) * (1 - 0.999))
        first, second = self.corrections.add_((1 - self.corrections) * self._rates)
        spread = self.mean_square.sqrt() * second.rsqrt() + self.eps
        self.weights.sub_(self.mean * (lr / first) / spread)


class TargetNetwork(nn.Module):
    """A lagging copy of a network. It shares the original's normalizer."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        shared = {id(m): m for m in online.modules() if isinstance(m, Normalizer)}
        self.network = copy.deepcopy(online, shared)
        vars(self.network).pop("_flat_parameters", None)
        self._weights, self._online = flat_parameters(self.network), flat_parameters(online)

    @torch.no_grad()
    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)

    def follow(self, rate: Tensor | float) -> None:
        """Move this fraction of the way to the online weights; 1 copies them."""
        self._weights.lerp_(self._online, rate)
