"""From packed observations to the features that a network's first layer takes."""

import math
from typing import Any, Self, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from drl.learning.branches import Convolutions, OneHot, UsersModule, join
from drl.learning.normalization import DampingNormalizer, Normalizer, PixelNormalizer
from drl.learning.recurrent import Cell, Observations, Recurrent, Sequences, rows_of
from drl.learning.torsos import Torso
from drl.spaces.observations import ObservationCodec, Part

Statistics = list[tuple[Part, PixelNormalizer]]


class Body(TypedDict, total=False):
    """What sets a network apart from a plain MLP. The keys are the agent's settings."""

    encoder: dict[str, Any]
    convolutions: list[list[int]]
    normalize_images: bool
    damp_sparse: bool
    torso: Torso
    memory: Cell
    memory_size: int


class Encoder(nn.Module):
    """Numbers are normalised, categories become one-hot, and images pass through a CNN, unless a
    user's module takes them all. A memory's output is added to the features."""

    def __init__(
        self,
        codec: ObservationCodec,
        normalizer: Normalizer | None,
        body: Body | None = None,
        memory_start: int = 0,
        statistics: Statistics | None = None,
    ) -> None:
        super().__init__()
        self.codec, self.normalizer = codec, normalizer
        self._body = body = body or Body()
        self.own = UsersModule(codec, **body["encoder"]) if "encoder" in body else None
        others = [part for part in codec.parts if part.kind != "numbers" and not self.own]
        self._images = statistics or [
            (part, PixelNormalizer(math.prod(part.shape)))
            for part in others
            if part.kind == "image" and body.get("normalize_images")
        ]
        by_path = {part.path: each for part, each in self._images}
        self.branches = nn.ModuleList(
            Convolutions(part, body.get("convolutions"), by_path.get(part.path))
            if part.kind == "image"
            else OneHot(part)
            for part in others
        )
        stock_size = number_count(codec) + sum(branch.size for branch in self.branches)  # type: ignore[misc]
        self.size = self.own.size if self.own else stock_size
        self.memory = None
        if "memory" in body:
            self.memory = Recurrent(body["memory"], self.size, body["memory_size"])
            self.size += self.memory.units
            self._memory_start = codec.memory_columns.start + memory_start

    def sibling(self) -> Self:
        """For a critic: new weights, the same normalizers, and the next part of a row's memory."""
        start = self.memory.size if self.memory else 0
        return type(self)(self.codec, self.normalizer, self._body, start, self._images)

    def forward(self, observations: Observations) -> Tensor:
        if not self.memory:
            return self._features(rows_of(observations))
        steps = observations if isinstance(observations, Sequences) else Sequences(observations)
        features, states = self._recall(steps, self.memory)
        if steps.continues is None:
            steps.memory_after.append(states)
        return torch.cat([features, states[:, : self.memory.units]], 1)

    def _recall(self, steps: Sequences, memory: Recurrent) -> tuple[Tensor, Tensor]:
        state, start = None, self._memory_start
        if steps.lead:
            with torch.no_grad():
                state = self._recall(steps.lead[0], memory)[1][steps.lead[1]]
        features = self._features(steps.rows)
        stored = _floats(self.codec, steps.rows)[:, start : start + memory.size]
        return features, memory(features, stored, steps.continues, state)

    def _features(self, rows: Tensor) -> Tensor:
        pairs = list(zip(self.codec.parts, unpack(self.codec, rows), strict=True))
        numbers = [values for part, values in pairs if part.kind == "numbers"]
        if self.own:
            if self.normalizer:
                numbers = list(self._normalized(numbers).split([x.shape[1] for x in numbers], 1))
            return self.own([numbers.pop(0) if p.kind == "numbers" else x for p, x in pairs])
        others = [values for part, values in pairs if part.kind != "numbers"]
        features = [branch(values) for branch, values in zip(self.branches, others, strict=True)]
        return join([self._normalized(numbers), *features] if numbers else features)

    def _normalized(self, numbers: list[Tensor]) -> Tensor:
        return self.normalizer(join(numbers)) if self.normalizer else join(numbers)

    def normalizers(self) -> list[Normalizer]:
        return [each for each in (self.normalizer, *(x for _, x in self._images)) if each]

    def begin_statistics(self, rows: np.ndarray) -> None:
        """So that not even the first update depends on the observations' units."""
        if not all(each.count for each in self.normalizers()):
            self.update_statistics(rows)

    def update_statistics(self, rows: np.ndarray) -> None:
        codec, rows = self.codec, rows.reshape(-1, self.codec.width)
        if self.normalizer:
            numbers = [codec.values(rows, part) for part in codec.parts if part.kind == "numbers"]
            self.normalizer.update(np.concatenate(numbers, axis=1))
        for part, normalizer in self._images:
            normalizer.update(codec.values(rows, part))


def make_normalizer(
    observations: ObservationCodec, spread: float | None, body: Body | None = None
) -> Normalizer | None:
    size = number_count(observations)
    kind = DampingNormalizer if body and body.get("damp_sparse") else Normalizer
    return kind(size, spread) if spread and size else None


def number_count(codec: ObservationCodec) -> int:
    return sum(math.prod(part.shape) for part in codec.parts if part.kind == "numbers")


def numbers_in(codec: ObservationCodec, rows: Tensor) -> Tensor:
    pairs = zip(codec.parts, unpack(codec, rows), strict=True)
    return join([values for part, values in pairs if part.kind == "numbers"])


def unpack(codec: ObservationCodec, rows: Tensor) -> list[Tensor]:
    """Each part as floats of shape [batch, size]."""
    if len(codec.parts) == 1 and not (codec.mask_size or codec.memory_size):
        return [rows.float()]
    # Exported policies pass bytes as floats too, since ONNX cannot reinterpret them.
    octets = rows[:, codec.float_count * 4 // rows.element_size() :]
    floats = _floats(codec, rows)
    return [(octets if part.in_bytes else floats)[:, part.columns].float() for part in codec.parts]


def _floats(codec: ObservationCodec, rows: Tensor) -> Tensor:
    if rows.is_floating_point() or not codec.float_count:
        return rows
    head = rows[:, : 4 * codec.float_count].clone(memory_format=torch.contiguous_format)
    return head.view(torch.float32)
