"""A run's policy together with the env that it was trained on."""

from drl.config import EnvConfig
from drl.envs.make import EnvFactory, EnvMaker
from drl.errors import ConfigError
from drl.imports import import_class
from drl.learning.networks import PolicyNetwork
from drl.results.settings import EpisodeSettings, RunSettings
from drl.run import folder
from drl.run.policy import Policy, load_policy


def saved_policy(settings: RunSettings) -> Policy:
    network = import_class(settings.network, PolicyNetwork) if settings.network else None
    return load_policy(settings.run, network)


def saved_task(settings: EpisodeSettings, policy: Policy, factory: EnvFactory | None) -> EnvMaker:
    config = EnvConfig.parse(folder.read_config(folder.find_run(settings.run))["env"], "env.")
    if config.id is None and factory is None:
        raise ConfigError("A function made this run's env. Pass it again, from Python, as env=.")
    changed = config.model_copy(update={"kwargs": {**config.kwargs, **settings.env_kwargs}})
    maker = EnvMaker(changed, factory)
    with maker.task() as env:
        given, learnt = env.observation_space, policy.observation_space
        fits = given.shape == learnt.shape if given.shape else given == learnt  # Bounds may differ.
        if not fits or env.action_space != policy.action_space:
            raise ConfigError(
                f"The policy maps {policy.observation_space} to {policy.action_space}, but this"
                f" env has {env.observation_space} and {env.action_space}."
            )
    return maker
