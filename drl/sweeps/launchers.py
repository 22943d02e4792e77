"""Run jobs on one of Hydra's launchers: in sequence, or on joblib, Ray or submitit."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from drl.compose import config_loader
from drl.errors import ConfigError, unknown
from drl.extras import missing_extra
from drl.run.files import reporting_write_errors
from drl.sweeps.jobs import Job, Outcome, run_job

_EXTRAS = {"joblib": "sweep", "ray": "ray", "submitit_local": "slurm", "submitit_slurm": "slurm"}


class Launcher:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are the `hydra/launcher` and `hydra.launcher.*` overrides."""
        options = dict(options)
        setup_globals()
        self.name = str(options.pop("hydra/launcher", "basic")).lower()
        self._loader = config_loader()
        if self.name not in (installed := self._loader.get_group_options("hydra/launcher")):
            if self.name in _EXTRAS:
                raise missing_extra(_EXTRAS[self.name], f"Hydra's {self.name} launcher")
            raise unknown("hydra/launcher", self.name, {*installed, *_EXTRAS})
        choice = [f"hydra/launcher={self.name}"]
        self._config = self._loader.load_configuration("sweep", choice, RunMode.MULTIRUN)
        OmegaConf.set_readonly(self._config.hydra, False)
        if self.name.startswith("submitit"):  # A job resumes, so a time limit only requeues it.
            timeouts = {"max_num_timeout": 1000} if "slurm" in self.name else {"timeout_min": 10**6}
            options = {f"hydra.launcher.{key}": value for key, value in timeouts.items()} | options
        try:
            for key, value in options.items():
                if not key.startswith("hydra.launcher."):
                    raise ConfigError(f"{key} is not used. A sweep's folder is set by run_dir=.")
                OmegaConf.update(self._config, key, value, force_add=key.count(".") > 2)
        except (HydraException, OmegaConfBaseException) as error:
            raise ConfigError(f"{key}={value}: {str(error).splitlines()[0]}") from None

    def run(self, jobs: Sequence[Job], folder: Path) -> list[Outcome]:
        if not jobs:
            return []
        with reporting_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._config.hydra.sweep.dir = str(folder.absolute() / ".launcher").replace("${", r"\${")
        on_this_machine = self.name in ("joblib", "submitit_local")
        task = functools.partial(
            _task, jobs, os.getpid() if on_this_machine else None, self.name == "basic"
        )
        context = HydraContext(self._loader, Callbacks(self._config))
        with self._ray_kept_local(), _logging_restored():
            launcher = Plugins.instance().instantiate_launcher(context, task, self._config)
            results = launcher.launch([[f"job={i}"] for i in range(len(jobs))], initial_job_idx=0)
        with contextlib.suppress(OSError):  # Only if empty, as when no job could start.
            (folder / ".launcher").rmdir()
            folder.rmdir()
        return [result.return_value for result in results]

    @contextlib.contextmanager
    def _ray_kept_local(self) -> Iterator[None]:
        if self.name != "ray":
            yield
            return
        switches = {"RAY_USAGE_STATS_ENABLED": "0"}
        init = self._config.hydra.launcher.ray.init
        if starts_own := not (init.address or os.environ.get("RAY_ADDRESS")):
            switches["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Means loopback, on any system.
        with mock.patch.dict(os.environ, switches), contextlib.ExitStack() as stack:
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
            if starts_own:
                # Ray has no setting for these. Its API server starts even with the dashboard off,
                # and probes cloud metadata addresses even with usage statistics off.
                stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
                stack.enter_context(
                    mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
                )
                local = {"address": "local", "include_dashboard": False}
                saved = OmegaConf.to_container(init)
                stack.callback(setattr, self._config.hydra.launcher.ray, "init", saved)
                OmegaConf.update(self._config, "hydra.launcher.ray.init", local, force_add=True)
            elif not ray.is_initialized():
                # Hydra would add a size for the object store, which a running Ray refuses.
                ray.init(**OmegaConf.to_container(init, resolve=True))  # type: ignore[arg-type]
            yield


def _task(
    jobs: Sequence[Job], launcher_pid: int | None, in_turn: bool, config: DictConfig
) -> Outcome:
    return run_job(jobs[config.job], launcher_pid, in_turn or launcher_pid == os.getpid())


@contextlib.contextmanager
def _logging_restored() -> Iterator[None]:
    """Hydra's launchers configure the root logger, which belongs to the caller."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
