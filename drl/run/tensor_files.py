"""Checkpoints and policies on disk: `torch.save` files of plain data, then a checksum.

They load with `weights_only=True`, so opening one runs no code. Zip readers, `torch.load` among
them, ignore the checksum at the end.
"""

import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from drl.errors import RunError
from drl.pieces import Piece
from drl.run import piece_files
from drl.run.files import atomic_write, stamped, unstamped
from drl.run.migrations import migrated

_ARRAY, _SCALAR, _PIECE = "numpy.ndarray", "numpy.generic", "drl.piece"
_BYTES_AT_ONCE = 2**22


class Damaged(RunError):
    pass


def save(content: dict[str, Any], path: Path) -> None:
    names: list[str] = []

    def store(piece: Piece) -> str:
        names.append(piece_files.store(piece, path))
        return names[-1]

    plain = to_plain(stamped(content), store)
    if names:
        piece_files.write_list(names, path)
    with atomic_write(path) as file:
        writer = _ChecksumWriter(file)
        torch.save(plain, writer)  # type: ignore[arg-type]
        if writer.error:
            raise writer.error
        file.write(writer.checksum.to_bytes(4))


def load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            if not _is_whole(file, path.stat().st_size):
                raise Damaged(
                    f"{path} is damaged or was not written by drl: its checksum is wrong."
                )
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
    except (MemoryError, RuntimeError, pickle.UnpicklingError) as error:
        if isinstance(error, MemoryError) or "allocate" in str(error):
            raise RunError(f"There is not enough free memory to open {path}.") from None
        raise RunError(f"{path} holds more than plain data, so it is not opened.") from None
    return migrated(_from_plain(unstamped(content, path), path), content["format_version"])


def _is_whole(file: BinaryIO, size: int) -> bool:
    checksum = 0
    for start in range(0, size - 4, _BYTES_AT_ONCE):
        checksum = zlib.crc32(file.read(min(_BYTES_AT_ONCE, size - 4 - start)), checksum)
    return size > 4 and file.read() == checksum.to_bytes(4)


def to_plain(value: Any, store: Callable[[Piece], str] | None = None) -> Any:
    if isinstance(value, Piece) and store:
        return {_PIECE: store(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        tensor = torch.from_numpy(np.require(np.asarray(value), requirements=["C", "W"]))
        return {_ARRAY if isinstance(value, np.ndarray) else _SCALAR: tensor}
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, dict):
        return {_plain_key(key): to_plain(entry, store) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(to_plain(x, store) for x in value)
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    raise RunError(
        f"A {type(value).__name__} cannot be saved. State must be made of numbers, strings,"
        " arrays, tensors, lists, tuples and dicts."
    )


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    return to_plain(key.item() if isinstance(key, np.generic) else key)


def _from_plain(value: Any, path: Path) -> Any:
    if isinstance(value, dict):
        if _PIECE in value:
            if piece := piece_files.find(str(value[_PIECE]), path):
                return piece
            raise Damaged(
                f"{path} needs a file in {piece_files.FOLDER}/ that is missing or damaged."
            )
        if _ARRAY in value or _SCALAR in value:
            return value[_ARRAY].numpy() if _ARRAY in value else value[_SCALAR].numpy()[()]
        return {key: _from_plain(entry, path) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_from_plain(entry, path) for entry in value)
    return value


class _ChecksumWriter:
    """Holds back a failed write's error, which `torch.save` would turn into an obscure one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = 0
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        try:
            self._file.write(data)
        except OSError as error:
            self.error = error
        return len(data)

    def flush(self) -> None:
        pass
