"""Hyperparameter search with Optuna: several seeds a trial, the winner checked on fresh ones."""

import itertools
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import yaml

from drl.compose import GROUPS, compose, tuned_values
from drl.errors import ConfigError, RunError
from drl.extras import require_extra
from drl.imports import project_on_path
from drl.objects import take_apart
from drl.run import folder
from drl.run.files import reporting_write_errors, stamped, unstamped, write_output
from drl.settings import overlay
from drl.sweeps.grid import default_folder, run_points, split_settings
from drl.sweeps.jobs import Outcome
from drl.sweeps.settings import Interval, TuneSettings
from drl.terminal.progress import notify

if TYPE_CHECKING:
    import optuna

Space = Mapping[str, Interval | Sequence[Any]]
_FIRST_FRESH_SEED = 1_000_000


@dataclass(frozen=True)
class Tuned:
    settings: dict[str, Any]
    search_score: float
    """Flattering, since the winner was picked by it."""
    confirmed_scores: list[float]
    file: Path
    """A tuned config. `config_dir=file.parents[2]` uses it."""


def tune(space: Space, overrides: Mapping[str, Any] | None = None, **settings: Any) -> Tuned:
    """Search `space`, whose values are lists of choices or `Interval`s, as `drl tune` does.

    `settings` are `trials`, `seeds`, `confirm_seeds`, and what holds for every run. Calling it
    again continues the search.
    """
    require_extra("tune", "optuna")
    given = {**(overrides or {}), **settings}
    config = TuneSettings.parse({k: given.pop(k) for k in TuneSettings.model_fields if k in given})
    shared, launcher, root = split_settings(given)
    base = _checked_base(space, shared)
    identity = json.dumps([base, space, config.seeds], sort_keys=True, default=repr)
    root = root or default_folder("tune", identity)

    def run(chosen: dict[str, Any], name: str, seeds: range) -> list[Outcome]:
        return run_points([{"seed": s} for s in seeds], {**shared, **chosen}, launcher, root / name)

    with reporting_write_errors(root):
        root.mkdir(parents=True, exist_ok=True)
    with folder.locked(root):
        study = _open_study(root, identity)
        while (trial := _next_trial(study, space, config.trials)) is not None:
            outcomes = run(_chosen(trial, space), f"trial_{trial.number}", range(config.seeds))
            _tell(study, trial, outcomes)
        if not any(trial.value is not None for trial in study.trials):
            raise RunError(f"Every trial failed. Fix the cause, then remove {root} or add trials.")
        best = study.best_trial
        winner = _chosen(best, space)
        fresh = range(_FIRST_FRESH_SEED, _FIRST_FRESH_SEED + config.confirm_seeds)
        outcomes = run(winner, f"confirm_trial_{best.number}", fresh)
    if failed := [str(outcome) for outcome in outcomes if outcome.score is None]:
        raise RunError("The winner could not be confirmed.\n" + "\n".join(failed))
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    return Tuned(
        winner, study.best_value, scores, _write_tuned(root, base, {**shared, **winner}, scores)
    )


def _checked_base(space: Space, shared: dict[str, Any]) -> dict[str, Any]:
    """The settings that all trials share, once every end of every range has proved valid."""
    from drl.training.assembly import resolve

    if not space:
        raise ConfigError("Give something to search, such as agent.n_step=1,3,5. See --help.")
    if fixed := {"seed", *GROUPS} & set(space) or {"seed"} & set(shared):
        raise ConfigError(
            f"A search cannot set or vary {min(fixed)}:"
            " it tunes one agent on one env, over its own seeds."
        )
    if take_apart(shared).factory or isinstance(shared.get("agent"), type):
        raise ConfigError("A search writes a tuned file, so it needs the names of configs.")
    base = compose(shared)
    with project_on_path():
        if not resolve(base).final_eval_episodes:
            raise ConfigError("final_eval_episodes=0 leaves a search nothing to score.")
        for key, values in space.items():
            for value in (values.low, values.high) if isinstance(values, Interval) else values:
                resolve(compose({**shared, key: value}))
    return base


def _open_study(root: Path, identity: str) -> "optuna.Study":
    import optuna
    from optuna.storages.journal import JournalFileBackend

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    path = root / "study.log"
    if path.exists():  # A kill may have cut the last line short.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    # Optuna's own file lock would outlive a kill. The folder's lock already excludes others.
    backend = JournalFileBackend(str(path), _NoLock())  # type: ignore[arg-type]
    storage = optuna.storages.JournalStorage(backend)
    study = optuna.create_study(
        storage=storage, study_name="drl", direction="maximize", load_if_exists=True
    )
    if "search" not in study.user_attrs:
        study.set_user_attr("search", stamped({"identity": identity}))
    if unstamped(study.user_attrs["search"], path)["identity"] != identity:
        raise ConfigError(f"{root} holds a search with other settings. Choose another run_dir.")
    return study


class _NoLock:
    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _next_trial(
    study: "optuna.Study", space: Space, limit: int
) -> "optuna.trial.FrozenTrial | None":
    import optuna

    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        if len(trial.params) == len(space):
            return trial  # It was interrupted, and its runs carry on.
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    if (count := len(study.trials)) >= limit:
        return None
    # Seeded by the trial's number, so that an interrupted search tries the same settings.
    study.sampler = optuna.samplers.TPESampler(seed=count)
    new = study.ask()
    for key, values in space.items():
        if not isinstance(values, Interval):
            new.suggest_categorical(key, range(len(values)))  # Choices may be lists.
        elif values.integer:
            new.suggest_int(key, int(values.low), int(values.high), log=values.log)
        else:
            new.suggest_float(key, values.low, values.high, log=values.log)
    return study.trials[-1]


def _chosen(trial: "optuna.trial.FrozenTrial", space: Space) -> dict[str, Any]:
    return {
        key: trial.params[key] if isinstance(values, Interval) else values[trial.params[key]]
        for key, values in space.items()
    }


def _tell(
    study: "optuna.Study", trial: "optuna.trial.FrozenTrial", outcomes: list[Outcome]
) -> None:
    import optuna

    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    if len(scores) < len(outcomes):
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
        notify(f"Trial {trial.number} failed: {next(o for o in outcomes if o.score is None)}")
    else:
        study.tell(trial.number, fmean(scores))
        notify(f"Trial {trial.number}: {fmean(scores):.1f} (best {study.best_value:.1f})")


def _write_tuned(
    root: Path, base: dict[str, Any], chosen: dict[str, Any], scores: list[float]
) -> Path:
    """It includes the tuned file that the search started from, since it takes that one's place."""
    launching = (*GROUPS, "config_dir", "progress")
    values = overlay(tuned_values(chosen), {k: v for k, v in chosen.items() if k not in launching})
    body = f"# On fresh seeds: {', '.join(f'{s:.1f}' for s in scores)}\n"
    body += yaml.safe_dump(values, sort_keys=False)
    for number in itertools.count(1):
        configs = root / ("configs" if number == 1 else f"configs_{number}")
        path = configs / "tuned" / base["agent"]["name"] / f"{base['env']['name']}.yaml"
        # A file that someone has written or edited is never replaced.
        if not path.exists() or (old := path.read_bytes()) == _signed(old.split(b"\n", 2)[-1]):
            break
    return write_output(path, _signed(body.encode()))


def _signed(body: bytes) -> bytes:
    return f"# @package _global_\n# Written by drl tune ({zlib.crc32(body):08x})\n".encode() + body
