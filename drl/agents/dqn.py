"""Deep Q-learning (Mnih et al., 2015): regress Q(s, a) onto r + gamma * max Q_target(s', .)."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
import torch
from torch import Tensor

from drl.agents.base import Agent, Metrics, Setup
from drl.agents.off_policy import ReplaySettings, Schedule, make_replay
from drl.agents.quantiles import quantile_loss
from drl.learning import schedules
from drl.learning.exploration import EpsilonGreedy, EpsilonSettings, Hold, HoldLaw, Silence
from drl.learning.losses import difference, huber, pick
from drl.learning.networks import Form, QNetwork
from drl.learning.optimizer import TargetNetwork
from drl.learning.prioritized import PrioritizedReplay
from drl.learning.recurrent import MemorySettings
from drl.learning.replay import Experience
from drl.learning.transition import Transition
from drl.settings import Count, Fraction, Positive, PositiveCount


class DQNSettings(MemorySettings, EpsilonSettings, ReplaySettings):
    epsilon_hold: Hold = 1
    """Each random action is held for up to this many steps."""
    hold_law: HoldLaw = "uniform"
    """Holds of every length are as likely or, with `zeta`, mostly short and now and then long."""
    epsilon_waits: bool = False
    """Count steps for the decay only once a reward has differed or an episode has terminated."""
    target_every: PositiveCount = 1
    """Updates between moves of the target network. With `tau=1`, a periodic copy."""
    double: bool = False
    """Choose the next action with the learnt network (van Hasselt et al., 2016)."""
    advantage_learning: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    """Lowers a target by this share of its action's gap to the best (Bellemare et al., 2016)."""
    dueling: bool = True
    """Learn a state value and advantages (Wang et al., 2016)."""
    value_scale: Positive = 10.0
    """Multiplies the dueling value, which has to grow far larger than the advantages."""
    action_input: bool = False
    """Feed the network a state and a one-hot action, for one value at a time."""
    quantiles: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0
    """Learn this many quantiles of each action's return, and not just its mean."""
    loss: Literal["huber", "squared"] = "huber"
    """The penalty on TD errors."""
    huber_delta: Positive = 5.0
    """The error beyond which the Huber loss is linear."""
    prioritized: bool = False
    """Replay transitions with large TD errors more often (Schaul et al., 2016), in place of any
    `recency`."""
    priority_alpha: Fraction = 0.6
    """The exponent on priorities; 0 is uniform."""
    priority_beta: Fraction = 0.4
    """The importance correction at first."""
    priority_beta_steps: PositiveCount = 100_000
    """Steps over which the correction rises to 1."""
    burn_in: Count = 4
    """With memory: steps replayed before each sequence, to bring its stored memory up to date."""

    @property
    def form(self) -> Form:
        return "dueling" if self.dueling else "action_input" if self.action_input else "plain"

    @pydantic.model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.action_input and self.dueling:
            raise ValueError("action_input=true needs agent.dueling=false")
        return self


class DQN(Agent):
    Settings = DQNSettings
    action_kinds = ("Discrete",)
    honours_masks = True
    config: DQNSettings
    policy: QNetwork

    def __init__(self, config: DQNSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.episodes = self.updates = 0
        spaces = setup.observations, setup.actions
        head = config.model_dump(include={"value_scale", "quantiles"})
        self.policy = QNetwork(*spaces, *config.architecture, form=config.form, **head)
        self.target = TargetNetwork(self.policy)
        self.optimizer = config.optimizer_for(self.policy)
        length, burn_in = (config.sequence_length, config.burn_in) if config.memory else (1, 0)
        sampling: dict[str, Any] = {"length": length, "burn_in": burn_in}
        if config.prioritized:
            sampling |= {"kind": PrioritizedReplay, "alpha": config.priority_alpha}
        self.replay = make_replay(config, setup, **sampling)
        self.explorer = EpsilonGreedy(
            self.policy.action_count, config.epsilon_hold, config.hold_law
        )
        self.silence = Silence() if config.epsilon_waits and not config.hindsight else None
        self._schedule = Schedule(config, setup.engine)
        self._greedy = setup.acting(lambda rows: self.policy.greedy(rows))
        self._samples = max(1, config.batch_size // length)
        self._equal_weights = np.ones(self._samples * length, np.float32)
        indices = np.zeros(self._samples, np.int64)
        self._learn = setup.engine.update(self.learn, indices, self._equal_weights, 0.0, 0.0)

    def act(self, observations: np.ndarray) -> np.ndarray:
        masks = self.policy.observations.mask(observations)
        return self.explorer.forward(self._greedy(observations), self.epsilon(), self.rng, masks)

    def epsilon(self) -> float:
        if self.steps < self.config.learning_starts:
            return 1.0
        steps = self.steps - self.silence.duration if self.silence else self.steps
        return self.config.epsilon(steps, self.episodes, self.updates)

    def meanwhile(self) -> AbstractContextManager[None]:
        return self._schedule.meanwhile(self)

    def observe(self, transition: Transition) -> Metrics:
        self.replay.add(transition)
        self.steps += len(transition.reward)
        if self.silence:
            self.silence.listen(transition)
        if self.config.epsilon_per == "episode":
            self.episodes += int(np.count_nonzero(transition.terminated | transition.truncated))
        return self._schedule.after_step(self)

    def current_metrics(self) -> Metrics:
        return {"train/epsilon": self.epsilon()}

    def update(self) -> Metrics:
        config, replay = self.config, self.replay
        indices, weights = replay.sample(self._samples, self.rng), self._equal_weights
        if isinstance(replay, PrioritizedReplay):
            beta = schedules.linear(config.priority_beta, 1, config.priority_beta_steps, self.steps)
            weights = replay.weights(indices, beta)
        lr = config.lr * config.lr_factor(self.steps)
        tau = config.tau if self.updates % config.target_every == 0 else 0.0
        result = self._learn(indices, weights, lr, tau)
        if isinstance(replay, PrioritizedReplay):
            replay.prioritize(indices, result["td_errors"].numpy(force=True))
        curves = {tag: value for tag, value in result.items() if "/" in tag}
        return {"loss/q": result["loss"], "train/q_value": result["q_value"], **curves}

    def learn(self, indices: Tensor, weights: Tensor, lr: Tensor, tau: Tensor) -> dict[str, Tensor]:
        result = self.loss(self.replay.experience(indices, self.config.gamma), weights)
        self.optimizer.minimize(result["loss"], lr)
        self.target.follow(tau)
        return result | {"q_value": self.replay.unscaled(result["q_value"])}

    def loss(self, batch: Experience, weights: Tensor) -> dict[str, Tensor]:
        if self.config.quantiles:
            return quantile_loss(self, batch, weights)
        with torch.no_grad():
            next_q = self.target(batch.next_observation)  # [batch, actions]; the rest are [batch].
            if self.config.double:
                next_value = pick(next_q, self.policy.greedy(batch.next_observation))
            else:
                next_value = next_q.amax(1)
            target = batch.reward + batch.discount * self.replay.possible(next_value, batch)
            if self.config.advantage_learning:
                target = target - self.action_gap(batch)
        q = pick(self.policy(batch.observation), batch.action)
        errors = difference(q, target)
        squared = self.config.loss == "squared"
        losses = errors.square() if squared else huber(errors, self.config.huber_delta)
        return {"loss": (weights * losses).mean(), "q_value": q.mean(), "td_errors": errors}

    def action_gap(self, batch: Experience) -> Tensor:
        """What advantage learning takes off each target."""
        q = self.target(batch.observation)
        return self.config.advantage_learning * (q.amax(1) - pick(q, batch.action))
