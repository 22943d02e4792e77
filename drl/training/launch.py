"""Start a run or resume one."""

import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from drl.config import RunConfig
from drl.envs.make import EnvFactory
from drl.errors import ConfigError, RunError
from drl.policy import files as policy
from drl.run import folder, tensor_files
from drl.run.checkpoints import list_checkpoints, load_newest, require_none_missing, save_checkpoint
from drl.run.logs import EVENTS, Logs
from drl.settings import flatten
from drl.spaces import ObservationCodec
from drl.state import same
from drl.terminal.progress import notify
from drl.training.assembly import Assembly, assembled, resolve
from drl.training.trainer import Callback, Trainer

# The rest decide what the saved state means.
CHANGEABLE_ON_RESUME = (
    *("total_steps", "total_episodes", "stop_return", "eval_every", "final_eval_episodes"),
    *("checkpoint_every", "keep_checkpoints", "log_every", "progress"),
    *("device", "compile", "threads", "workers", "video_every"),
)


@dataclass(frozen=True)
class Run:
    dir: Path
    summary: dict[str, Any]
    """The contents of `summary.json`."""
    picture: str | None = None
    """A tabular agent's policy, drawn as text."""


def start(config: RunConfig, factory: EnvFactory | None, callback: Callback | None) -> Run:
    folder.require_unused(config.run_dir)
    folder.config_text(
        config.model_dump()
    )  # Refuses what cannot be saved, before any time is spent.
    initial = policy.read_snapshot(config.init_from) if config.init_from else None

    def fill(run: Path) -> None:
        folder.write_config(run, parts.config.model_dump())
        if factory:
            folder.write_origin(run, parts.maker.identity)
        if initial:  # A copy, since the run must be able to restart from its own folder.
            tensor_files.save(initial, run / "initial_policy.pt")

    with assembled(config, factory) as parts:
        if initial:
            _start_from(parts, initial)
        run = folder.create_run(config.run_dir, _label(config), fill)
        with folder.locked(run):
            return _train(parts, run, None, callback)


def resume(
    path: str | Path,
    wanted: Mapping[str, Any],
    factory: EnvFactory | None,
    callback: Callback | None,
) -> Run:
    """`wanted` is the run's saved config with the user's overrides laid over it."""
    run, path = folder.find_run(path), Path(path).expanduser()
    saved, config = resolve(folder.read_config(run)), resolve(wanted)
    # A vector env sets num_envs itself, so that can be compared only once the env is made.
    assumed = {"num_envs": saved.num_envs} if factory else {}
    _require_only_changeable(saved, config.model_copy(update=assumed))
    if config.device == saved.device == "cuda" and not torch.cuda.is_available():
        notify("This run asked for CUDA, which is not available here. It continues on the CPU.")
        config = config.model_copy(update={"device": "auto"})
    if config.env.id is None and factory is None:
        raise ConfigError(
            "A function made this run's env. Pass it again: drl.train(env=..., resume=...)."
        )
    is_checkpoint = path.is_file() and path.absolute().parent.name == "checkpoints"
    branches = is_checkpoint and path.name not in [last.name for last in list_checkpoints(run)[-1:]]
    elsewhere = config.run_dir and Path(config.run_dir).expanduser().resolve() != run.resolve()
    with contextlib.ExitStack() as stack:
        if not (branches or elsewhere):
            stack.enter_context(folder.locked(run))
        if not is_checkpoint or not (branches or elsewhere):
            require_none_missing(run, saved.checkpoint_every)
        config = _with_lag_of_format_2(run, config)
        # Before the state is read, which would count against the memory that is free.
        parts = stack.enter_context(assembled(config, factory))
        config = parts.config
        _require_only_changeable(saved, saved.model_copy(update={"num_envs": config.num_envs}))
        state = tensor_files.load(path) if branches else load_newest(run, notify)
        parts.config = config = _extended(state, saved, config)
        if state is None and config.init_from:
            _start_from(parts, policy.read_snapshot(run / "initial_policy.pt"))
        if branches or elsewhere:
            run = _branch(run, state, config, config.run_dir if elsewhere else None, branches)
            stack.enter_context(folder.locked(run))
        changed = _settings(config) != _settings(saved)
        if changed:
            folder.write_config(run, config.model_dump())
        return _train(parts, run, state, callback, changed)


def _train(
    parts: Assembly,
    run: Path,
    state: dict[str, Any] | None,
    callback: Callback | None,
    config_changed: bool = False,
) -> Run:
    trainer = Trainer(parts, run, callback)
    trainer.restore(state) if state else parts.envs.start()
    steps = parts.envs.steps
    with contextlib.closing(Logs(run, state["logs"] if state else None, steps)) as logs:
        (run / "summary.json").unlink(missing_ok=True)
        if config_changed or not steps:
            logs.add_text(steps, "config", folder.config_text(parts.config.model_dump()))
        if not steps:
            logs.add_hparams(_settings(parts.config))
        if parts.config.progress:
            _announce(parts, run)
        if not parts.envs.resumes_exactly:
            notify("This env cannot be restored, so a resume begins new episodes in it.")
        try:
            summary = trainer.train(logs)
        except Exception as error:
            error.add_note(f"The run stopped at step {parts.envs.steps:,}. {trainer.resume_hint()}")
            raise
    return Run(run.absolute(), summary, trainer.table.policy_text() if trainer.table else None)


def _announce(parts: Assembly, run: Path) -> None:
    steps = parts.envs.steps
    where = f"Resuming {run} at step {steps:,}" if steps else f"Training in {run}"
    notify(f"{where} ({parts.engine.device.type})")
    if parts.envs.observation_codec.mask_size:
        notify("Obeying the env's action masks. env.masks sets this.")
    for part in parts.envs.observation_codec.parts:
        if part.kind == "image" and not parts.config.agent.get("encoder"):
            order = "last" if part.channels_last else "first"
            is_standardised = parts.config.agent.get("normalize_images")
            scale = "standardised" if is_standardised else f"divided by {part.divisor:g}"
            reading = f"with channels {order}, {scale}"
            notify(f"Reading images of {part.shape} {reading}. env.images sets this.")


def _with_lag_of_format_2(run: Path, config: RunConfig) -> RunConfig:
    """Before it was a setting, replay agents had the lag on a GPU and only there."""
    if "lag" not in config.agent or "lag" in folder.read_config(run)["agent"]:
        return config
    state = load_newest(run, notify) if folder.read_config(run)["device"] != "cpu" else None
    lag = bool(state and state["cuda_rng"] is not None)
    return config.model_copy(update={"agent": {**config.agent, "lag": lag}})


def _label(config: RunConfig) -> str:
    env = config.env.id if config.env.name in ("gym", config.env.suite) else config.env.name
    return f"{config.agent['name']}_{env}_seed{config.seed}"


def _start_from(parts: Assembly, initial: dict[str, Any]) -> None:
    """The same weights are another function under another activation, scale or layout."""

    def layouts(codec: ObservationCodec) -> list[tuple[bool, float]]:
        return [(part.channels_last, part.divisor) for part in codec.parts if part.kind == "image"]

    network, refusal = parts.agent.policy, f"init_from={parts.config.init_from} does not fit"
    ours, theirs = policy.snapshot(network, {}), initial["arguments"]
    if not same(ours["arguments"], theirs):
        raise ConfigError(
            f"{refusal} this agent: it holds a {initial['network']} with {theirs},"
            f" and this run would make a {ours['network']} with {ours['arguments']}."
        )
    if layouts(network.observations) != layouts(policy.observation_codec(initial)):
        raise ConfigError(f"{refusal}: it read other images, with env.images={initial['images']}.")
    try:
        parts.agent.start_from(initial["weights"])
    except RuntimeError:
        raise ConfigError(
            f"{refusal} this agent and env: it holds a {initial['network']} of other sizes."
        ) from None
    parts.envs.wrapper_state = initial["wrappers"]["state"]


def _branch(
    source: Path, state: dict[str, Any] | None, config: RunConfig, to: str | None, goes_back: bool
) -> Path:
    """Continue in a copy, which leaves the original's later checkpoints and curves as they are."""

    def fill(run: Path) -> None:
        folder.write_config(run, config.model_dump())
        patterns = ["episodes.csv", EVENTS, "initial_policy.pt", "origin.json"]
        for pattern in patterns if goes_back else [*patterns, "policy.pt"]:
            for path in source.glob(pattern):
                shutil.copyfile(path, run / path.name, follow_symlinks=False)
        if state:
            save_checkpoint(run, state["envs"]["steps"], state, config.keep_checkpoints)

    return folder.create_run(to, _label(config), fill)


def _settings(config: RunConfig) -> dict[str, Any]:
    return flatten(config.model_dump(exclude={"run_dir", "resume", "imports"}))


def _require_only_changeable(saved: RunConfig, wanted: RunConfig) -> None:
    before, after = _settings(saved), _settings(wanted)
    for key in {**before, **after}:
        if before.get(key) != after.get(key) and key not in CHANGEABLE_ON_RESUME:
            raise ConfigError(
                f"{key} cannot change from {before.get(key)} to {after.get(key)} on a resume,"
                " because the saved state was learnt under it. Start a new run from these weights"
                f" with init_from=<run>. A resume may change: {', '.join(CHANGEABLE_ON_RESUME)}"
            )


def _extended(state: dict[str, Any] | None, saved: RunConfig, config: RunConfig) -> RunConfig:
    """Asking for another total_steps lifts the other limits that the run has already reached."""
    if state is None:
        return config
    steps, best = state["envs"]["steps"], state["best"]
    if config.total_steps < min(steps, saved.total_steps):
        raise RunError(f"total_steps={config.total_steps}, but the run is already at step {steps}.")
    progress = {"total_episodes": state["envs"]["episodes"], "stop_return": best and best["score"]}
    for key, reached in progress.items():
        limit = getattr(config, key)
        blocks = None not in (limit, reached) and limit == getattr(saved, key) and reached >= limit
        if blocks and config.total_steps != saved.total_steps:
            notify(f"The run has reached {key}={limit:g}, so that limit is lifted.")
            config = config.model_copy(update={key: None})
    return config
