"""Import what a config names, and nothing that a run folder holds."""

import contextlib
import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from drl.classes import is_loaded, loaded_class, split
from drl.errors import ConfigError
from drl.run.folder import is_run


@contextlib.contextmanager
def project_on_path() -> Iterator[None]:
    """Let configs name modules in the working directory, unless that is within a run."""
    before = list(sys.path)
    sys.path[:] = [entry for entry in [*before, str(Path.cwd())] if not _within_run(Path(entry))]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before


def _within_run(path: Path) -> bool:
    path = path.resolve()
    return any(is_run(folder) for folder in (path, *path.parents))


def require_named_if_shipped(run: Path, config: dict[str, Any], named: Iterable[Any]) -> None:
    """A package that holds the run may have come with it, so the command must name it."""
    env, agent = config.get("env") or {}, config.get("agent") or {}
    entries = filter(None, [*env.get("wrappers", ()), env.get("shaping"), agent.get("encoder")])
    classes = [entry.get("target") if isinstance(entry, dict) else entry for entry in entries]
    words = set(re.findall(r"[\w.]+", " ".join(map(str, named))))
    for target in map(str, [agent.get("target"), *classes, f"{env.get('id')}."]):
        module = target.rpartition(":" if ":" in target else ".")[0]
        packages = [Path(entry, module.partition(".")[0]) for entry in sys.path if module]
        holds_run = any(
            package.resolve() in run.resolve().parents
            or package.absolute() in run.absolute().parents
            for package in packages
        )
        if holds_run and module not in sys.modules and not words & {module, target}:
            raise ConfigError(
                f"This run's config names the module {module}, which lies in the folder that the"
                f" run came in. If you trust that code, add imports={module}"
            )


def import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() and part != "__main__" for part in name.split(".")[1:]):
        raise ConfigError(f"'{name}' is not a module that a config may name.")
    if not name.split(".")[0].isidentifier():
        raise ConfigError(f"'{name}' is not a module name. Write it as `import` would take it.")
    if name in sys.modules:
        return sys.modules[name]
    # A run below an entry of the path would otherwise import as a package.
    if any(_within_run(Path(entry, *name.split("."))) for entry in sys.path):
        raise ConfigError(f"'{name}' lies in a run folder, and nothing there is imported.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The user's module is there, and its own import failed.
        raise ConfigError(
            f"No module '{name}' is installed or in the working directory ({Path.cwd()})."
        ) from None


def import_class(target: str, base: type) -> Any:
    if not is_loaded(target):
        import_module(split(target)[0])
    return loaded_class(target, base)
