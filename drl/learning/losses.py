"""Pieces of losses."""

import torch
from torch import Tensor


def pick(values: Tensor, choices: Tensor) -> Tensor:
    """`values[i, choices[i]]`, whatever the other entries are."""
    chosen = choices[..., None] == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(-1)


def only_legal(values: Tensor, mask: Tensor | None) -> Tensor:
    """Minus infinity where the mask is 0, which no maximum and no softmax then chooses."""
    return values if mask is None else torch.where(mask != 0, values, -torch.inf)


def difference(estimates: Tensor, targets: Tensor) -> Tensor:
    """Subtract, refusing the [n] against [n, 1] broadcast that silently ruins a loss."""
    if estimates.shape != targets.shape:
        raise ValueError(f"estimates {estimates.shape} and targets {targets.shape} should match")
    return estimates - targets


def huber(errors: Tensor, delta: float) -> Tensor:
    """Half the squared error up to `delta`, linear beyond it (Huber, 1964)."""
    slope = errors.detach().clamp(-delta, delta)
    return slope * (errors - 0.5 * slope)
