"""The base of everything that can be saved as a policy, and the Q-network."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from drl.learning.encoder import Body, Encoder, make_normalizer
from drl.learning.losses import only_legal
from drl.learning.recurrent import Observations, rows_of
from drl.learning.stateful import Stateful
from drl.learning.torsos import Activation, Torso, mlp
from drl.spaces import ActionCodec, ObservationCodec

Form = Literal["plain", "dueling", "action_input"]


class PolicyNetwork(Stateful):
    """The part of an agent that is evaluated and saved in `policy.pt`."""

    def __init__(
        self, observations: ObservationCodec, actions: ActionCodec, **arguments: Any
    ) -> None:
        """`arguments` are the subclass's other constructor arguments, as plain data."""
        super().__init__()
        self.observations, self.actions, self._arguments = observations, actions, arguments

    @property
    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def greedy(self, observations: Any) -> Tensor:
        """The best legal action for each packed observation, without exploration."""
        raise NotImplementedError

    def mask_in(self, observations: Observations) -> Tensor | None:
        return self.observations.mask(rows_of(observations))


class LayeredPolicy(PolicyNetwork):
    """An encoder, then layers. `hidden` to `body` are a config's `architecture`."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation,
        spread: float | None,
        body: Body | None,
        **others: Any,
    ) -> None:
        plan = {"hidden": list(hidden), "activation": activation, "spread": spread}
        super().__init__(observations, actions, **plan, **{"body": body} if body else {}, **others)
        self.encoder = Encoder(observations, make_normalizer(observations, spread, body), body)
        self.reward_scale = 1.0
        """What rewards were multiplied by while this policy learnt."""

    def make_layers(self, inputs: int, outputs: int, torso: Torso | None = None) -> nn.Sequential:
        plan = self.arguments
        torso = torso or plan.get("body", {}).get("torso", "plain")
        return mlp(inputs, plan["hidden"], outputs, plan["activation"], torso)


class QNetwork(LayeredPolicy):
    """Q(s, a) for every discrete action a: minus infinity for an illegal one."""

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: Activation = "relu",
        spread: float | None = 1.0,
        body: Body | None = None,
        *,
        form: Form = "plain",
        value_scale: float = 1.0,
        quantiles: int = 0,
    ) -> None:
        own: dict[str, Any] = {"form": form, "value_scale": value_scale}
        own |= {"quantiles": quantiles} if quantiles else {}
        super().__init__(observations, actions, hidden, activation, spread, body, **own)
        self.form, self.action_count = form, int(actions.sizes[0])
        self._value_scale, self._quantile_count = value_scale, quantiles
        inputs, outputs = self.encoder.size, self.action_count + (form == "dueling")
        if form == "action_input":
            inputs, outputs = inputs + self.action_count, 1
            self._one_hots = torch.eye(self.action_count)
        self.layers = self.make_layers(inputs, outputs * max(1, quantiles))

    def forward(self, observations: Observations) -> Tensor:
        return only_legal(self._combined(self._scores(observations)), self.mask_in(observations))

    def quantiles(self, observations: Observations) -> Tensor:
        """Of each action's return, as [batch, quantile, action]. Q is their mean."""
        return self._combined(self._outputs(observations).mT)

    def greedy(self, observations: Observations) -> Tensor:
        # The dueling value and mean are the same for every action, so they can be left out.
        scores = self._scores(observations)[:, : self.action_count]
        return only_legal(scores, self.mask_in(observations)).argmax(1)

    def _combined(self, scores: Tensor) -> Tensor:
        if self.form != "dueling":
            return scores
        # A state's value, plus each action's advantage over the mean.
        advantages, value = scores[..., :-1], scores[..., -1:]
        return value * self._value_scale + advantages - advantages.mean(-1, keepdim=True)

    def _scores(self, observations: Observations) -> Tensor:
        outputs = self._outputs(observations)
        return outputs.mean(2) if self._quantile_count else outputs

    def _outputs(self, observations: Observations) -> Tensor:
        features = self.encoder(observations)
        if self.form != "action_input":
            outputs = self.layers(features)
        else:
            states = features[:, None].expand(-1, self.action_count, -1)
            pairs = torch.cat([states, self._one_hots.expand(features.shape[0], -1, -1)], 2)
            outputs = self.layers(pairs.flatten(0, 1)).view(features.shape[0], -1)
        return outputs.unflatten(1, (-1, self._quantile_count)) if self._quantile_count else outputs
