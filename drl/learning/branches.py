"""What an encoder does with each kind of observation, or a user's own module in its place."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drl.classes import loaded_class
from drl.errors import ConfigError
from drl.learning.capacity import require_memory
from drl.learning.normalization import Normalizer
from drl.spaces.observations import ObservationCodec, Part
from drl.spaces.structure import categories, leaf, nested

_NATURE, _LIGHT = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [(16, 3, 2), (32, 3, 2)]


def join(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, 1)


class OneHot(nn.Module):
    values: Tensor
    owners: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        sizes, starts = categories(part.space)
        self.size = int(sizes.sum())
        require_memory(self.size * 4096, f"One-hot encoding of {part.space}")
        self._sizes = sizes.tolist()
        values = [np.arange(start, start + size) for size, start in zip(sizes, starts, strict=True)]
        self.register_buffer("values", torch.tensor(np.concatenate(values)).float(), False)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        self.register_buffer("owners", torch.tensor(owners), False)

    def forward(self, entries: Tensor) -> Tensor:
        if len(set(self._sizes)) == 1:
            matches = entries[:, :, None] == self.values.view(len(self._sizes), -1)
            return matches.flatten(1).float()
        return (entries[:, self.owners] == self.values).float()


class _ChannelsLastConv2d(nn.Conv2d):
    """torch lays the output out as the filters are, and this layout saves transposing it."""

    def forward(self, input: Tensor) -> Tensor:
        filters = self.weight.contiguous(memory_format=torch.channels_last)
        return nn.functional.conv2d(input, filters, self.bias, self.stride, self.padding)


class Convolutions(nn.Module):
    """The convolutions of Mnih et al. (2015), or a lighter stack for images too small for them."""

    def __init__(
        self, part: Part, stack: Sequence[Sequence[int]] | None, normalizer: Normalizer | None
    ) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.shape, self.channels_last, self.divisor = part.shape, part.channels_last, part.divisor
        example = self._channels_first(torch.zeros(1, math.prod(self.shape)))
        channels, side, padding = example.shape[1], min(example.shape[-2:]), 0
        if stack is None:
            stack, padding = (_NATURE, 0) if side >= 36 else (_LIGHT, 1)
        self.layers = nn.Sequential()
        for width, kernel, stride in stack:
            if (side := (side + 2 * padding - kernel) // stride + 1) < 1:
                raise ConfigError(f"agent.convolutions leave nothing of an image of {self.shape}.")
            convolution = _ChannelsLastConv2d(channels, width, kernel, stride, padding)
            self.layers.extend([convolution, nn.ReLU()])
            channels = width
        self.size = self.layers(example).numel()

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = self.normalizer(pixels) if self.normalizer else pixels / self.divisor
        features: Tensor = self.layers(self._channels_first(pixels))
        return features.flatten(1)

    def _channels_first(self, pixels: Tensor) -> Tensor:
        images = pixels.unflatten(1, self.shape)
        if self.channels_last:
            images = images.movedim(-1, -3)
        # Stacked frames become further channels.
        return images[:, None] if images.ndim == 3 else images.flatten(1, -3)


class UsersModule(nn.Module):
    """Gives it each leaf in its own shape. Its Dropout and BatchNorm train only where gradients
    are taken, so acting and targets never depend on which other rows are in the batch."""

    def __init__(self, codec: ObservationCodec, target: str, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.codec, kind = codec, loaded_class(target, nn.Module)
        space = copy.deepcopy(codec.space)
        try:
            self.module = kind(space, **copy.deepcopy(kwargs))
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # From within the user's code.
            raise ConfigError(
                f"agent.encoder is built as {kind.__name__}(observation_space, **kwargs): {error}"
            ) from None
        space.seed(0)
        samples = [space.sample() for _ in range(3)]
        columns = [np.array([leaf(x, part.path) for x in samples], "f") for part in codec.parts]
        with torch.no_grad():
            features = self([torch.tensor(column) for column in columns])
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 3:
            raise ConfigError(
                f"agent.encoder={target} should return [batch, features], but for a batch of 3"
                f" it returned {found}."
            )
        self.size = features.shape[1]

    def forward(self, leaves: list[Tensor]) -> Tensor:
        # Copies, since the module may change its input in place, or view it in another shape.
        shaped = [
            x.reshape(-1, *part.shape).clone(memory_format=torch.contiguous_format)
            for x, part in zip(leaves, self.codec.parts, strict=True)
        ]
        paused = [] if torch.is_grad_enabled() else [m for m in self.module.modules() if m.training]
        for module in paused:
            module.training = False
        try:
            return self.module(nested(self.codec.space, shaped))
        finally:
            for module in paused:
                module.training = True
