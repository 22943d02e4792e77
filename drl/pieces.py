"""Large arrays that are written to disk once, however many checkpoints hold them."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Piece:
    """Bytes in a `state_dict` that will not change. A checkpoint keeps them in a file beside it."""

    array: np.ndarray | None = field(default=None, compare=False)
    path: Path | None = None
    """Of that file, once there is one."""

    def read(self) -> np.ndarray:
        if self.array is not None:
            return self.array.ravel()
        return np.frombuffer(zlib.decompress(self.compressed()), np.uint8)

    def compressed(self) -> bytes:
        if self.array is None and self.path:
            return self.path.read_bytes()
        # A game's frames are mostly runs of one colour, and this is the quickest way to pack those.
        packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
        return packer.compress(self.read().data) + packer.flush()
