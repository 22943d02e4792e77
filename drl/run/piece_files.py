"""The `pieces/` folder that a run's checkpoints share.

Each piece's file is named by its SHA-256, and each checkpoint has a list of those that it needs.
"""

import hashlib
from pathlib import Path

from drl.pieces import Piece
from drl.run.files import atomic_write

FOLDER = "pieces"


def store(piece: Piece, checkpoint: Path) -> str:
    folder = checkpoint.absolute().parent / FOLDER
    if piece.path and piece.path.parent == folder and piece.path.exists():
        return piece.path.name
    data = piece.compressed()
    folder.mkdir(exist_ok=True)
    with atomic_write(path := folder / hashlib.sha256(data).hexdigest()) as file:
        file.write(data)
    if piece.array is not None:  # Otherwise it is still to be read from where it was found.
        piece.path = path
    return path.name


def write_list(names: list[str], checkpoint: Path) -> None:
    with atomic_write(checkpoint.parent / FOLDER / f"{checkpoint.stem}.list") as file:
        file.write("\n".join(names).encode())


def find(name: str, checkpoint: Path) -> Piece | None:
    """None if it is missing or damaged."""
    path = checkpoint.absolute().parent / FOLDER / name
    if not (name.isalnum() and path.is_file()):
        return None
    with path.open("rb") as file:
        return Piece(path=path) if hashlib.file_digest(file, "sha256").hexdigest() == name else None


def delete_unused(checkpoints: Path) -> None:
    folder, needed = checkpoints / FOLDER, set()
    for path in folder.glob("*.list"):
        if any(checkpoints.glob(f"{path.stem}.*")):  # Which a damaged one still matches.
            needed |= {path.name, *path.read_text("utf-8", "replace").split()}
    for pattern in ("*.list", ".*.partial", "[0-9a-f]" * 64):
        for path in [] if folder.is_symlink() else folder.glob(pattern):
            if path.name not in needed:
                path.unlink()
