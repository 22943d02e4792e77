"""Deep Q-learning (Mnih et al., 2015): regress Q(s, a) onto r + gamma * max Q_target(s', .)."""

from typing import Annotated, Literal, Self

import numpy as np
import pydantic
import torch
from torch import Tensor

from drl.agents.base import Metrics, Setup
from drl.agents.off_policy import ReplayAgent, ReplaySettings
from drl.learning import schedules
from drl.learning.exploration import EpsilonGreedy, EpsilonSettings
from drl.learning.losses import difference, huber, pick
from drl.learning.networks import Form, QNetwork
from drl.learning.optimizer import TargetNetwork
from drl.learning.replay import Experience, PrioritizedReplay, Replay
from drl.learning.transition import Transition
from drl.settings import Fraction, Positive, PositiveCount


class DQNSettings(EpsilonSettings, ReplaySettings):
    epsilon_hold: Annotated[int, pydantic.Field(ge=1, le=10_000)] = 1
    """Each random action is held for up to this many steps."""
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
    loss: Literal["huber", "squared"] = "huber"
    """The penalty on TD errors."""
    huber_delta: Positive = 5.0
    """The error beyond which the Huber loss is linear."""
    prioritized: bool = False
    """Replay transitions with large TD errors more often (Schaul et al., 2016)."""
    priority_alpha: Fraction = 0.6
    """The exponent on priorities; 0 is uniform."""
    priority_beta: Fraction = 0.4
    """The importance correction at first."""
    priority_beta_steps: PositiveCount = 100_000
    """Steps over which the correction rises to 1."""

    @property
    def form(self) -> Form:
        return "dueling" if self.dueling else "action_input" if self.action_input else "plain"

    @pydantic.model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.action_input and self.dueling:
            raise ValueError("action_input=true needs agent.dueling=false")
        return self


class DQN(ReplayAgent):
    Settings = DQNSettings
    action_kinds = ("Discrete",)
    config: DQNSettings
    policy: QNetwork

    def __init__(self, config: DQNSettings, setup: Setup) -> None:
        super().__init__(config, setup)
        self.episodes = 0
        self.policy = QNetwork(
            setup.observations, setup.actions, *config.architecture, config.form, config.value_scale
        )
        self.target = TargetNetwork(self.policy)
        self.optimizer = config.optimizer_for(self.policy)
        storage = (
            setup.observations,
            setup.actions,
            setup.num_envs,
            config.buffer_size,
            config.n_step,
        )
        self.replay = (
            PrioritizedReplay(*storage, config.priority_alpha)
            if config.prioritized
            else Replay(*storage)
        )
        self.explorer = EpsilonGreedy(self.policy.action_count, config.epsilon_hold)
        self._greedy = setup.engine.inference(lambda rows: self.policy.greedy(rows))
        self._equal_weights = np.ones(config.batch_size, np.float32)
        indices = np.zeros(config.batch_size, np.int64)
        self._learn = setup.engine.update(self.learn, indices, self._equal_weights, 0.0, 0.0)

    def explore(self, observations: np.ndarray) -> np.ndarray:
        return self.explorer.forward(self._greedy(observations), self.epsilon(), self.rng)

    def epsilon(self) -> float:
        if self.steps < self.config.learning_starts:
            return 1.0
        return self.config.epsilon(self.steps, self.episodes, self.updates)

    def observe(self, transition: Transition) -> Metrics:
        if self.config.epsilon_per == "episode":
            self.episodes += int(np.count_nonzero(transition.terminated | transition.truncated))
        return {**super().observe(transition), "train/epsilon": self.epsilon()}

    def update(self) -> Metrics:
        config, replay = self.config, self.replay
        indices, weights = replay.sample(config.batch_size, self.rng), self._equal_weights
        if isinstance(replay, PrioritizedReplay):
            beta = schedules.linear(config.priority_beta, 1, config.priority_beta_steps, self.steps)
            weights = replay.weights(indices, beta)
        lr = config.lr * config.lr_factor(self.steps)
        tau = config.tau if self.updates % config.target_every == 0 else 0.0
        result = self._learn(indices, weights, lr, tau)
        if isinstance(replay, PrioritizedReplay):
            replay.prioritize(indices, result["td_errors"].numpy(force=True))
        return {"loss/q": result["loss"], "train/q_value": result["q_value"]}

    def learn(self, indices: Tensor, weights: Tensor, lr: Tensor, tau: Tensor) -> dict[str, Tensor]:
        result = self.loss(self.replay.experience(indices, self.config.gamma), weights)
        self.optimizer.minimize(result["loss"], lr)
        self.target.follow(tau)
        return result

    def loss(self, batch: Experience, weights: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            next_q = self.target(batch.next_observation)
            if self.config.double:
                next_value = pick(next_q, self.policy.greedy(batch.next_observation))
            else:
                next_value = next_q.amax(1)
            target = batch.reward + batch.discount * next_value
            if self.config.advantage_learning:
                old_q = self.target(batch.observation)
                gap = old_q.amax(1) - pick(old_q, batch.action)
                target = target - self.config.advantage_learning * gap
        q = pick(self.policy(batch.observation), batch.action)
        errors = difference(q, target)
        squared = self.config.loss == "squared"
        losses = errors.square() if squared else huber(errors, self.config.huber_delta)
        return {"loss": (weights * losses).mean(), "q_value": q.mean(), "td_errors": errors}
