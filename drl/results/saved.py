"""A run's policy together with the env that it was trained on."""

from typing import Any

from torch import nn

from drl.config import EnvConfig
from drl.envs.inspection import inspect
from drl.envs.make import EnvMaker
from drl.envs.metrics import SUCCESS
from drl.errors import ConfigError
from drl.evaluation import evaluation_width
from drl.evaluation.task import Task
from drl.imports import import_class, require_named_if_shipped
from drl.learning.networks import PolicyNetwork
from drl.objects import as_factory
from drl.policy import Policy
from drl.policy.files import encoder_target, read_snapshot, rebuilt_network
from drl.results.settings import EpisodeSettings, RunSettings
from drl.run import folder


def saved_policy(settings: RunSettings) -> Policy:
    saved = read_snapshot(settings.run)
    network = import_class(settings.network, PolicyNetwork) if settings.network else None
    if target := settings.encoder or encoder_target(saved):
        named = [settings.encoder, settings.imports]
        require_named_if_shipped(settings.run.expanduser(), {"agent": {"encoder": target}}, named)
    encoder = import_class(target, nn.Module) if target else None
    return Policy(rebuilt_network(saved, network, encoder), saved["wrappers"])


def saved_task(settings: EpisodeSettings, policy: Policy, env: Any) -> tuple[Task, int]:
    """And how many instances of it may be open at once. `env` replaces the run's own."""
    run, codec = folder.find_run(settings.run), policy.network.observations
    saved, summary = folder.read_config(run), folder.read_summary(run) or {}
    require_named_if_shipped(run, {"env": saved["env"]}, [settings.imports])
    config = EnvConfig.parse(saved["env"], "env.")
    if config.id is None and env is None:
        raise ConfigError("A function made this run's env. Pass it again, from Python, as env=.")
    changed: dict[str, Any] = {"shaping": None, "curriculum": [], "envpool": False}
    changed["kwargs"] = {**config.kwargs, **config.eval_kwargs, **settings.env_kwargs}
    changed |= {"eval_kwargs": {}, "masks": "auto" if codec.mask_size else False}
    maker = EnvMaker(config.model_copy(update=changed), as_factory(env))
    found = inspect(maker, gamma=1.0)
    if not (found.observations.reads_like(codec) and found.actions.fits(policy.network.actions)):
        raise ConfigError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but this"
            f" env has {found.observations.space} and {found.actions.space}."
        )
    if codec.mask_size and not found.gives_masks:
        raise ConfigError("The policy was trained with action masks, but this env gives none.")
    width = 1 if maker.is_one_instance else evaluation_width(saved["num_envs"])
    known = [SUCCESS] if "eval_success_rate" in summary else []
    return Task(maker, policy.wrappers["state"], summary.get("longest_episode", 0), known), width
