"""Gradient steps and target networks, written as tensor operations that the engine can record."""

import copy
from typing import Literal, Self

import torch
from torch import Tensor, nn

from drl.learning.normalization import Normalizer


class Optimizer(nn.Module):
    """Adam (Kingma & Ba, 2015) as in `torch.optim.AdamW`, or plain gradient descent.

    A gradient is one flat tensor for the whole network, and so are Adam's moments.
    """

    mean: Tensor
    mean_square: Tensor
    corrections: Tensor

    def __init__(
        self,
        network: nn.Module,
        kind: Literal["adam", "sgd"] = "adam",
        max_grad_norm: float | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.kind, self.max_grad_norm, self.eps = kind, max_grad_norm, eps
        self.weight_decay = weight_decay
        self.source = network, list(network.parameters())
        """The network and its weights as they were, by which a later swap is noticed."""
        self.trained = tuple(p for p in network.parameters() if p.requires_grad)
        self._change = torch.zeros_like(nn.utils.parameters_to_vector(self.trained))
        pieces = self._change.split([p.numel() for p in self.trained])
        self._changes = tuple(map(Tensor.view_as, pieces, self.trained))
        self.register_buffer("mean", torch.zeros_like(self._change))
        self.register_buffer("mean_square", torch.zeros_like(self._change))
        # 1 - beta ** steps for each moment, kept as running values like the moments themselves.
        self.register_buffer("corrections", torch.zeros(2))
        self._rates = torch.tensor([1 - 0.9, 1 - 0.999])

    def minimize(self, loss: Tensor, lr: Tensor | float) -> None:
        self.step(self.gradient(loss), lr)

    def gradient(self, loss: Tensor) -> Tensor:
        # The graph is kept, since another loss may pass through the same layers.
        parts = torch.autograd.grad(loss, self.trained, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    @torch.no_grad()
    def step(self, gradient: Tensor, lr: Tensor | float) -> None:
        if self.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(gradient)
            gradient = gradient * (norm + 1e-6).reciprocal().mul(self.max_grad_norm).clamp(max=1.0)
        self._change.copy_(gradient * lr if self.kind == "sgd" else self._adam(gradient, lr))
        if self.weight_decay:  # Decoupled from the gradient (Loshchilov & Hutter, 2019).
            torch._foreach_mul_(self.trained, 1 - lr * self.weight_decay)  # type: ignore[arg-type]
        torch._foreach_sub_(self.trained, self._changes)

    def _adam(self, gradient: Tensor, lr: Tensor | float) -> Tensor:
        # Without this, a dead unit's moments decay into denormals, which are slow on CPUs.
        gradient = gradient + 1e-16
        self.mean.add_(gradient - self.mean, alpha=1 - 0.9)
        self.mean_square.add_(gradient * gradient - self.mean_square, alpha=1 - 0.999)
        first, second = self.corrections.add_((1 - self.corrections) * self._rates)
        return self.mean * (lr / first) / (self.mean_square.sqrt() * second.rsqrt() + self.eps)


class TargetNetwork(nn.Module):
    """A lagging copy of a network, always in evaluation mode. It shares the normalizer."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        shared = {id(m): m for m in online.modules() if isinstance(m, Normalizer)}
        self.network = copy.deepcopy(online, shared).eval().requires_grad_(False)
        self.source = online, list(online.parameters())
        states = (network.state_dict(keep_vars=True).values() for network in (self.network, online))
        self.pairs = tuple(
            (own, followed)
            for own, followed in zip(*states, strict=True)
            if isinstance(own, Tensor) and own is not followed
        )
        """Each weight or buffer, and the one that it follows."""

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)

    @torch.no_grad()
    def follow(self, rate: Tensor | float) -> None:
        """Move this fraction of the way to the online network; 1 copies it."""
        for own, followed in self.pairs:
            own.lerp_(followed, rate) if own.is_floating_point() else own.copy_(followed)
