"""Stored steps as the `Sequences` that a network with memory learns from."""

import torch
from torch import Tensor

from drl.learning.buffer import Batch
from drl.learning.recurrent import Sequences


def consecutive(stored: Batch, steps: Tensor) -> Sequences:
    """`steps` are the buffer's indices, as [time, sequence]."""
    return Sequences(stored.observation[steps.flatten()], _continues(stored, steps))


def replayed(
    stored: Batch, span: Tensor, burn_in: int, rows: Tensor, successors: Tensor, last: Tensor
) -> tuple[Sequences, Sequences]:
    """`rows` are the steps of `span` after its burn-in. Each has a successor, which comes after
    the step `last` further on, also where an episode was cut there."""
    count = span.shape[1]
    places = torch.arange(len(rows), device=span.device) + burn_in * count
    lead = (consecutive(stored, span[:burn_in]), places[:count] - count) if burn_in else None
    now = Sequences(rows, _continues(stored, span)[burn_in:][: len(rows) // count], lead)
    always = torch.ones_like(last[None], dtype=torch.bool)
    return now, Sequences(successors, always, (consecutive(stored, span), places + last * count))


def _continues(stored: Batch, steps: Tensor) -> Tensor:
    ended = stored.terminated[steps] | stored.truncated[steps]
    return torch.cat([torch.zeros_like(ended[:1]), ~ended[:-1]])
