"""What SAC and TD3 share: several critics, and how far to trust them."""

import functools
from typing import Annotated, Any

import pydantic
import torch
from torch import Tensor

from drl.agents.off_policy import ReplaySettings
from drl.learning.critics import Critic, Ensemble
from drl.learning.dynamics import Dynamics
from drl.learning.exploration import Hold
from drl.learning.losses import difference
from drl.learning.networks import LayeredPolicy
from drl.learning.replay import Experience, Replay
from drl.learning.torsos import Torso
from drl.settings import Fraction, PositiveCount


class ContinuousSettings(ReplaySettings):
    train_every: PositiveCount = 2
    """Steps between rounds of updates, whatever the number of envs."""
    n_step: PositiveCount = 1
    """Rewards summed before bootstrapping."""
    critics: Annotated[int, pydantic.Field(ge=1, le=64)] = 2
    """How many estimates of Q(s, a) are learnt."""
    critic_torso: Torso | None = None
    """The critics' `torso`; by default the actor's."""
    pessimism: Fraction = 1.0
    """From trusting the critics' mean at 0 to their minimum at 1, against overestimation."""
    dynamics: bool = False
    """Learn to predict the next observation, and give the critics that as a further input."""
    policy_delay: PositiveCount = 1
    """Updates of the critics for each of the actor."""
    noise_hold: Hold = 1
    """Exploration's noise is now and then held for up to this many steps."""

    def estimate(self, values: Tensor) -> Tensor:
        """One value from those of [critic, batch]."""
        lowest = functools.reduce(torch.minimum, values)
        return lowest if self.pessimism == 1 else values.mean(0).lerp(lowest, self.pessimism)


def make_critics(config: ContinuousSettings, actor: LayeredPolicy) -> Ensemble:
    dynamics = Dynamics(actor) if config.dynamics else None
    size = len(actor.actions.low) + (dynamics.size if dynamics else 0)
    critics = [Critic(actor, size, config.critic_torso) for _ in range(config.critics)]
    return Ensemble(critics, dynamics)


def regress_critics(
    critics: Ensemble, replay: Replay, batch: Experience, target: Tensor
) -> dict[str, Tensor]:
    """The squared error of every critic against one target for each transition."""
    q = critics(batch.observation, batch.action)  # [critic, batch]
    errors = difference(q, target.expand(len(q), -1))
    return {"loss/critic": errors.square().mean(), "train/q_value": replay.unscaled(q.mean())}


def improve_critics(agent: Any, loss: Tensor, indices: Tensor, lr: Tensor) -> dict[str, Tensor]:
    """A gradient step on the critics' `loss`, and on that of their model if they have one."""
    curves = {}
    if agent.config.dynamics:
        curves["loss/dynamics"] = agent.critics.dynamics.loss(agent.replay.buffer.tensors, indices)
    agent.critic_optimizer.minimize(sum(curves.values(), loss), lr)
    return curves
