"""Returns and advantages. Time is the first axis throughout.

The two ways an episode ends differ: both stop a sum, but only `terminated` drops the value of
the next observation (Pardo et al., 2018).
"""

import numpy as np
import torch
from torch import Tensor


def n_step_return(
    rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum discounted rewards up to the end of the window or episode (Sutton & Barto, 7.1).

    Returns the sum, the discount on the value that follows, and the last step that was used.
    """
    total, discount = rewards[0], ~terminated[0] * torch.ones_like(rewards[0]) * gamma
    last = torch.zeros_like(total, dtype=torch.int64)
    running = ~(terminated[0] | truncated[0])
    for k in range(1, len(rewards)):
        total = torch.where(running, total + discount * rewards[k], total)
        discount = torch.where(running, discount * ~terminated[k] * gamma, discount)
        last = last + running
        running = running & ~(terminated[k] | truncated[k])
    return total, discount, last


def discounted_sums(terms: np.ndarray, ended: np.ndarray, discount: float) -> np.ndarray:
    """Each term plus the discounted terms that follow it in the same episode."""
    sums = np.array(terms)
    carried = np.where(ended, 0, discount).astype(sums.dtype)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += carried[t] * sums[t + 1]
    return sums


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al., 2016): the TD error at lambda 0, the n-step advantage at 1."""
    td_errors = rewards + gamma * next_values * ~terminated - values
    return discounted_sums(td_errors, terminated | truncated, gamma * gae_lambda)


def standardize(values: Tensor) -> Tensor:
    """A single value has no spread to divide by, so it is left as it is."""
    if values.numel() == 1:
        return values
    centred = values - values.mean()
    return centred / (centred.square().mean().sqrt() + 1e-8)


def explained_variance(predictions: np.ndarray, outcomes: np.ndarray) -> float:
    """1 for perfect predictions, 0 for ones that are no better than a constant."""
    outcomes, errors = outcomes - outcomes.sum() / len(outcomes), outcomes - predictions
    errors -= errors.sum() / len(errors)
    spread = float(outcomes.dot(outcomes))
    return 1 - float(errors.dot(errors)) / spread if spread else 0.0
