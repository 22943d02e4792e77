"""Creating, finding and locking run folders, and their config and summary."""

import contextlib
import itertools
import json
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml

from drl.errors import ConfigError, RunError
from drl.run.files import atomic_write, reporting_write_errors, stamped, unstamped
from drl.run.old_configs import migrated_config

_OF_THE_LAUNCH = ("run_dir", "resume", "imports", "for_images")


def is_run(folder: Path) -> bool:
    """A project may have a config.yaml and checkpoints/ too, but not stamped and ours alone."""
    try:
        text = (folder / "config.yaml").read_bytes()
        names = {path.name for path in folder.iterdir()}
    except OSError:
        return False
    stamp = re.search(rb"^\W*format_version\W*: *\d", text, re.MULTILINE) and b"agent" in text
    is_new = names <= {"config.yaml", "checkpoints", "origin.json", "initial_policy.pt", ".lock"}
    return bool(stamp) and (is_new or not names.isdisjoint(("episodes.csv", "policy.pt", ".lock")))


def find_run(path: str | Path) -> Path:
    """The run that `path` is, or that it is the policy or a checkpoint of."""
    path = Path(path).expanduser()
    if not path.exists():
        raise RunError(f"{path} does not exist.")
    inside = path.absolute()
    for folder in (path, *inside.parents[: 2 if inside.parent.name == "checkpoints" else 1]):
        if is_run(folder):
            return folder
    raise RunError(f"{path} is not a run: a run's folder has a config.yaml that drl wrote.")


def require_unused(run_dir: str | None) -> None:
    path = Path(run_dir).expanduser() if run_dir else None
    if path and path.exists() and (not path.is_dir() or any(path.iterdir())):
        hint = "Add resume=auto to continue it, or choose" if is_run(path) else "Choose"
        raise ConfigError(f"run_dir={run_dir} is in use. {hint} another folder.")


def create_run(run_dir: str | None, label: str, fill: Callable[[Path], None]) -> Path:
    """A new folder appears whole, by a rename, so a run killed at any moment can be resumed."""
    name = re.sub(r"[^\w.-]+", "-", f"{label}_{time.strftime('%Y%m%d-%H%M%S')}")
    wanted = Path(run_dir).expanduser() if run_dir else Path("runs", name)
    with reporting_write_errors(wanted):
        if run_dir and wanted.is_dir():
            require_unused(run_dir)
            (wanted / "checkpoints").mkdir()  # Fails for the second of two simultaneous runs.
            fill(wanted)
            return wanted
        staging = wanted.with_name(f".new-{secrets.token_hex(4)}")
        try:
            (staging / "checkpoints").mkdir(parents=True)
            fill(staging)
            for attempt in itertools.count(2):
                try:
                    return staging.rename(wanted)
                except OSError:
                    if not wanted.exists():
                        raise
                    require_unused(run_dir)
                    wanted = wanted.with_name(f"{name}_{attempt}")
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    raise AssertionError("unreachable")


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    """The system releases the lock however its holder dies."""
    lock = filelock.FileLock(run / ".lock", timeout=0)
    with reporting_write_errors(run):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise RunError(f"{run} is being written by another process.") from None
    try:
        yield
    finally:
        lock.release()


def config_text(config: dict[str, Any], stamp: bool = True) -> str:
    # Where a run lies and how it was launched are left out, so that its folder can move.
    kept = {key: value for key, value in config.items() if key not in _OF_THE_LAUNCH}
    try:
        return yaml.safe_dump(stamped(kept) if stamp else kept, sort_keys=False, allow_unicode=True)
    except yaml.representer.RepresenterError as error:
        raise ConfigError(
            f"Settings must be plain data to be saved, and {error.args[1]!r} is not."
            " Pass a function that makes the env instead."
        ) from None


def write_config(run: Path, config: dict[str, Any]) -> None:
    with atomic_write(run / "config.yaml") as file:
        file.write(config_text(config).encode())


def read_config(run: Path) -> dict[str, Any]:
    path = run / "config.yaml"
    try:
        stored = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise RunError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    return migrated_config(unstamped(stored, path), stored["format_version"])


def write_summary(run: Path, summary: dict[str, Any]) -> None:
    _write_json(run / "summary.json", summary)


def read_summary(run: Path) -> dict[str, Any] | None:
    """None for a run that has not finished."""
    return _read_json(run / "summary.json")


def write_origin(run: Path, env: str) -> None:
    """For a run whose env a function made, which its config therefore cannot name."""
    _write_json(run / "origin.json", {"env": env})


def read_origin(run: Path) -> str | None:
    return (_read_json(run / "origin.json") or {}).get("env")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(stamped(content), indent=2).encode() + b"\n")


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        return unstamped(json.loads(path.read_bytes()), path) if path.exists() else None
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot read {path}: {error}") from None
