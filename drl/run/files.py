"""Writing files so that a crash leaves the old one or the new one, and stamping their format."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from drl.errors import RunError

FORMAT_VERSION = 5


@contextlib.contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    with reporting_write_errors(path):
        partial.unlink(missing_ok=True)  # It could be a link that points elsewhere.
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        if os.name == "posix":  # The rename must reach the disk before anything older is deleted.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def stamped(content: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **content}


def unstamped(content: Any, path: Path) -> dict[str, Any]:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise RunError(f"{path} was not written by drl: it has no format_version.")
    if version > FORMAT_VERSION:
        raise RunError(
            f"{path} has format {version}, and this drl reads up to {FORMAT_VERSION}. Upgrade drl."
        )
    return {key: value for key, value in content.items() if key != "format_version"}


def write_output(path: Path, data: bytes) -> Path:
    """Write a file that the user asked for, making its folder if need be."""
    path = path.expanduser()
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(data)
    return path
