"""From packed observations to the features that a network's first layer takes."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from drl.learning.memory import require_memory
from drl.learning.normalization import Normalizer
from drl.spaces import ObservationCodec, Part, categories


class Encoder(nn.Module):
    """Numbers are normalised, categories become one-hot, and images pass through a CNN."""

    def __init__(self, codec: ObservationCodec, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.codec = codec
        self.normalizer = normalizer
        self.branches = nn.ModuleList(
            _ImageBranch(part) if part.kind == "image" else _OneHot(part)
            for part in codec.parts
            if part.kind != "numbers"
        )
        self.size = number_count(codec) + sum(branch.size for branch in self.branches)  # type: ignore[misc]

    def forward(self, rows: Tensor) -> Tensor:
        pairs = list(zip(self.codec.parts, unpack(self.codec, rows), strict=True))
        others = [values for part, values in pairs if part.kind != "numbers"]
        features = [branch(values) for branch, values in zip(self.branches, others, strict=True)]
        if numbers := [values for part, values in pairs if part.kind == "numbers"]:
            joined = _join(numbers)
            features.insert(0, self.normalizer(joined) if self.normalizer else joined)
        return _join(features)

    def update_statistics(self, rows: np.ndarray) -> None:
        if self.normalizer:
            codec = self.codec
            rows = rows.reshape(-1, codec.width)
            floats, octets = codec.floats(rows), rows[:, 4 * codec.float_count :]
            parts = [part for part in codec.parts if part.kind == "numbers"]
            numbers = [(octets if part.in_bytes else floats)[:, part.columns] for part in parts]
            self.normalizer.update(np.concatenate(numbers, axis=1))


def number_count(codec: ObservationCodec) -> int:
    return sum(math.prod(part.shape) for part in codec.parts if part.kind == "numbers")


def unpack(codec: ObservationCodec, rows: Tensor) -> list[Tensor]:
    """Each part as floats of shape [batch, size]."""
    if len(codec.parts) == 1:
        return [rows.float()]
    if rows.is_floating_point() or not codec.float_count:
        # Exported policies pass bytes as floats too, since ONNX cannot reinterpret them.
        floats = rows.float()
        octets = floats[:, codec.float_count :]
    else:
        head = rows[:, : 4 * codec.float_count].clone(memory_format=torch.contiguous_format)
        floats, octets = head.view(torch.float32), rows[:, 4 * codec.float_count :].float()
    return [(octets if part.in_bytes else floats)[:, part.columns] for part in codec.parts]


def _join(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, 1)


class _OneHot(nn.Module):
    values: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        sizes, starts = categories(part.space)
        self.size = int(sizes.sum())
        require_memory(self.size * 4096, f"One-hot encoding of {part.space}")
        self._sizes = sizes.tolist()
        values = [np.arange(start, start + size) for size, start in zip(sizes, starts, strict=True)]
        self.register_buffer("values", torch.tensor(np.concatenate(values)).float(), False)

    def forward(self, entries: Tensor) -> Tensor:
        if len(set(self._sizes)) == 1:
            matches = entries[:, :, None] == self.values.view(len(self._sizes), -1)
            return matches.flatten(1).float()
        edges = np.cumsum([0, *self._sizes]).tolist()
        return _join(
            [
                (entries[:, i : i + 1] == self.values[edges[i] : edges[i + 1]]).float()
                for i in range(len(self._sizes))
            ]
        )


class _ImageBranch(nn.Module):
    """The convolutions of Mnih et al. (2015), or a lighter stack for images too small for them."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.shape, self.channels_last, self.divisor = part.shape, part.channels_last, part.divisor
        example = self._channels_first(torch.zeros(1, math.prod(self.shape)))
        large = min(example.shape[-2:]) >= 36
        stack = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 2), (32, 3, 2)]
        self.layers, channels = nn.Sequential(), example.shape[1]
        for width, kernel, stride in stack:
            convolution = nn.Conv2d(channels, width, kernel, stride, padding=0 if large else 1)
            self.layers.extend([convolution, nn.ReLU()])
            channels = width
        self.size = self.layers(example).numel()

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.layers(self._channels_first(pixels / self.divisor))
        return features.flatten(1)

    def _channels_first(self, pixels: Tensor) -> Tensor:
        images = pixels.unflatten(1, self.shape)
        if self.channels_last:
            images = images.movedim(-1, -3)
        # Stacked frames become further channels.
        return images[:, None] if images.ndim == 3 else images.flatten(1, -3)
