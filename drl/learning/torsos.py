"""The layers between an encoder's features and a network's outputs."""

import itertools
from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from drl.learning.capacity import require_memory

Activation = Literal["relu", "tanh", "elu", "gelu", "leaky_relu", "mish", "silu"]
Torso = Literal["plain", "layer_norm", "residual"]
_ACTIVATIONS = {
    **{"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU},
    **{"leaky_relu": nn.LeakyReLU, "mish": nn.Mish, "silu": nn.SiLU},
}


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: Activation, torso: Torso = "plain"
) -> nn.Sequential:
    """With no hidden layers, a linear map."""
    *shapes, last = itertools.pairwise([inputs, *hidden, outputs])
    count = sum(a * b for a, b in [*shapes, last])
    count += 2 * sum(width**2 for width in hidden) * (torso == "residual")
    # Weights, gradients, Adam's moments and a target: about eight floats for each weight.
    require_memory(32 * count, f"agent.hidden={list(hidden)}")
    bend, layers = _ACTIVATIONS[activation], nn.Sequential()
    for fan_in, width in shapes:
        if torso != "residual":
            norm = [nn.LayerNorm(width)] if torso == "layer_norm" else []
            layers.extend([nn.Linear(fan_in, width), *norm, bend()])
            continue
        if fan_in != width or not layers:
            layers.append(nn.Linear(fan_in, width))
        block = nn.LayerNorm(width), nn.Linear(width, width), bend(), nn.Linear(width, width)
        layers.append(Residual(*block))
    if torso == "residual" and hidden:
        layers.append(nn.LayerNorm(hidden[-1]))
    return layers.append(nn.Linear(*last))


class Residual(nn.Sequential):
    """x + f(x), where f normalises first (Lee et al., 2025)."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def initialize_orthogonal(layers: nn.Module, last_gain: float) -> None:
    """The start that policy gradients learn best from (Andrychowicz et al., 2021)."""
    linear = [layer for layer in layers.modules() if isinstance(layer, nn.Linear)]
    for layer in linear:
        nn.init.orthogonal_(layer.weight, last_gain if layer is linear[-1] else 2**0.5)  # type: ignore[arg-type]
        nn.init.zeros_(layer.bias)
