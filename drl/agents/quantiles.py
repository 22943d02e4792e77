"""DQN's loss for `agent.quantiles` (Dabney et al., 2018): learn the return's whole distribution.

Quantile i of N is pushed up when a target lies above it and down when one lies below, in the
proportion that leaves it where a share (i + 1/2) / N of the targets are below.
"""

from typing import Any

import torch
from torch import Tensor

from drl.learning.losses import huber, pick
from drl.learning.replay import Experience


def quantile_loss(agent: Any, batch: Experience, weights: Tensor) -> dict[str, Tensor]:
    config = agent.config
    with torch.no_grad():
        chooser = agent.policy if config.double else agent.target.network
        next_action = chooser.greedy(batch.next_observation)
        every = agent.target.network.quantiles(batch.next_observation)  # [batch, N, action]
        following = agent.replay.possible(pick(every, next_action[:, None]), batch)
        targets = batch.reward[:, None] + batch.discount[:, None] * following  # [batch, N]
        if config.advantage_learning:
            targets = targets - agent.action_gap(batch)[:, None]
    quantiles = pick(agent.policy.quantiles(batch.observation), batch.action[:, None])
    errors = targets[:, :, None] - quantiles[:, None, :]  # [batch, target, quantile]
    levels = (torch.arange(config.quantiles, device=errors.device) + 0.5) / config.quantiles
    kappa = min(1.0, config.huber_delta)  # A wider square part would blur the quantiles.
    losses = torch.where(errors < 0, 1 - levels, levels) * huber(errors, kappa) / kappa
    return {
        "loss": (weights * losses.mean(1).sum(1)).mean(),
        "q_value": quantiles.mean(),
        "td_errors": quantiles.mean(1) - targets.mean(1),
    }
