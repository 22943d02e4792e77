"""Rules for convolutions, as products over a view of the image's patches."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from drl.engine.expressions import load
from drl.engine.lowering import Lowering, NoRule
from drl.engine.trace import storage_of


class Convolutions(Lowering):
    def _patches(self, images: Tensor, filters: Tensor, layout: Sequence[Any]) -> Tensor:
        """A view of [image, y, x, channel, dy, dx], for a plain two-dimensional convolution."""
        stride, padding, dilation, transposed, _, groups = layout
        if filters.ndim != 4 or transposed or groups != 1 or set(dilation) != {1}:
            raise NoRule
        if any(padding):
            padded, middle = self._padded(images, padding)
            self.assign(middle, load(images))
            images = padded
        return _windows(images, filters, stride)

    def _padded(self, like: Tensor, padding: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Zeros with their channels last, and the middle of them that is shaped as `like`."""
        (count, channels, height, width), top, left = like.shape, padding[0], padding[-1]
        whole = self.temporary((count, height + 2 * top, width + 2 * left, channels)).movedim(3, 1)
        self.assign(whole, self.value(0, torch.float32))
        return whole, whole[:, :, top : top + height, left : left + width]

    def aten_convolution(
        self, out: Tensor, images: Tensor, filters: Tensor, bias: Tensor | None, *layout: Any
    ) -> None:
        patches, filters = _in_memory_order(self._patches(images, filters, layout), filters)
        matrix = self.assign(self.temporary(filters.shape, filters.dtype), load(filters)).flatten(1)
        sums = self.temporary((1, *patches.shape[:3], len(filters)))
        value = load(self.multiply(patches[None], matrix.T[None], sums)[0].movedim(3, 1))
        self.assign(out, value if bias is None else value + load(bias[:, None, None]))

    def aten_convolution_backward(
        self, outs: list[Tensor], gradient: Tensor, images: Tensor, filters: Tensor, *options: Any
    ) -> None:
        _, *layout, wanted = options
        patches, stride, padding = self._patches(images, filters, layout), layout[0], layout[1]
        rows = self.temporary((*patches.shape[:3], len(filters)), filters.dtype)
        rows = self.assign(rows, load(gradient.movedim(1, 3))).flatten(0, 2)
        if storage_of(gradient) in self._half_zero:
            self._half_zero.add(storage_of(rows))
        if wanted[0]:  # Each patch's gradient is added to where the patch came from.
            matrix = filters.movedim(1, 3)
            matrix = self.assign(self.temporary(matrix.shape), load(matrix))
            shares = self.multiply(rows[None], matrix.flatten(1)[None])
            shares = shares.view(*patches.shape[:3], *matrix.shape[1:])
            total, middle = self._padded(images, padding)
            for dy, dx in itertools.product(*map(range, filters.shape[2:])):
                place = _windows(total, filters, stride)[..., dy, dx]
                self.assign(place, load(place) + load(shares[:, :, :, dy, dx]))
            self.assign(outs[0], load(middle))
        if wanted[1]:
            patches, out = _in_memory_order(patches, outs[1])
            sums = self.temporary((1, *out.shape[1:], len(out)))
            self.multiply(patches.permute(3, 4, 5, 0, 1, 2)[None], rows[None], sums)
            self.assign(out, load(sums[0].movedim(3, 0)))
        if wanted[2]:
            self._store_reduced(outs[2], self.reduce("sum", load(rows), rows, 0))


def _in_memory_order(patches: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    """Both with their channels last, if that is how the image lies."""
    if patches.stride(3) < patches.stride(5):
        return patches.movedim(3, 5), filters.movedim(1, 3)
    return patches, filters


def _windows(images: Tensor, filters: Tensor, stride: Sequence[int]) -> Tensor:
    height, width = filters.shape[2:]
    return images.unfold(2, height, stride[0]).unfold(3, width, stride[-1]).movedim(1, 3)
