"""From a config to an agent and its envs. Whatever can be refused is refused here."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import threadpoolctl
import torch
from torch import nn

from drl.agents import BUILT_IN
from drl.agents.base import Agent, AgentSettings, Setup
from drl.config import EnvConfig, RunConfig
from drl.engine import Engine
from drl.envs import randomness
from drl.envs.batch import Envs
from drl.envs.batched import BatchedEnvs
from drl.envs.group import Recipe
from drl.envs.inspection import Findings, inspect
from drl.envs.make import EnvFactory, EnvMaker
from drl.envs.seeds import derive_seed
from drl.envs.workers import automatic_count
from drl.errors import ConfigError, unknown
from drl.evaluation.task import Task
from drl.evaluation.video import frame_rate
from drl.imports import import_class
from drl.terminal.progress import notify
from drl.training.soundness import AgentState, require_sound


@dataclass
class Assembly:
    config: RunConfig
    maker: EnvMaker
    envs: Envs
    agent: Agent
    engine: Engine
    state: AgentState
    gpus: list[int]


def resolve(values: Mapping[str, Any]) -> RunConfig:
    """Check every setting, the agent's too, and fill in the defaults."""
    if all(isinstance(values.get(group), dict) for group in ("agent", "env")):
        _require_keys_in_their_place(values)
    config = RunConfig.parse(values)
    settings = agent_class_of(config.agent).Settings.parse(config.agent, "agent.")
    # Only an evaluation can show that `stop_return` is reached.
    every = config.eval_every or (config.log_every if config.stop_return is not None else 0)
    return config.model_copy(update={"agent": settings.model_dump(), "eval_every": every})


def _require_keys_in_their_place(values: Mapping[str, Any]) -> None:
    declared: dict[str, Any] = {
        "": RunConfig,
        "agent.": agent_class_of(values["agent"]).Settings,
        "env.": EnvConfig,
    }
    known = [prefix + name for prefix, kind in declared.items() for name in kind.model_fields]
    for prefix, kind in declared.items():
        for key in values[prefix[:-1]] if prefix else values:
            if str(key).lower() not in kind.model_fields:
                _require_not_another_agents(values["agent"].get("name"), f"{prefix}{key}")
                choices = [prefix + name for name in kind.model_fields]
                raise unknown("key", f"{prefix}{key}", choices, elsewhere=known)


def _require_not_another_agents(name: str, key: str) -> None:
    group, _, setting = key.partition(".")
    settings = {agent: import_class(target, Agent).Settings for agent, target in BUILT_IN.items()}
    if able := [
        a for a, kind in settings.items() if group == "agent" and setting in kind.model_fields
    ]:
        raise ConfigError(
            f"Unknown key '{key}' for agent={name}. Agents that have it: {', '.join(able)}"
        )


def _choose_device(config: RunConfig, agent_class: type[Agent]) -> str:
    if agent_class.tabular and config.device == "cuda":
        raise ConfigError("device=cuda, but tabular agents run on the CPU. Choices: auto, cpu")
    available = config.device != "cpu" and not agent_class.tabular and torch.cuda.is_available()
    if config.device == "cuda" and not available:
        raise ConfigError("device=cuda, but CUDA is not available here. Choices: auto, cpu")
    return "cuda" if available else "cpu"


@contextlib.contextmanager
def assembled(config: RunConfig, factory: EnvFactory | None) -> Iterator[Assembly]:
    """Also seeds the global generators and sets torch's threads, and puts both back afterwards."""
    agent_class = agent_class_of(config.agent)
    device = _choose_device(config, agent_class)
    settings = agent_class.Settings.parse(config.agent, "agent.")
    maker = EnvMaker(config.env, factory)
    with contextlib.ExitStack() as stack:
        gpus = [torch.cuda.current_device()] if device == "cuda" else []
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.threads)
        seed = derive_seed(config.seed, "agent")
        stack.enter_context(randomness.seeded(seed))
        found = inspect(maker, settings.gamma)
        if config.for_images and any(part.kind == "image" for part in found.observations.parts):
            config = resolve(config.with_image_defaults())
            settings = agent_class.Settings.parse(config.agent, "agent.")
        envs = _make_envs(config, maker, found, agent_class, settings)
        stack.callback(envs.release)
        config = config.model_copy(update={"num_envs": envs.count, "for_images": {}})
        if config.video_every:
            frame_rate(Task(maker), "rgb_array")
        if encoder := getattr(settings, "encoder", None):
            import_class(encoder.target, nn.Module)
        engine = Engine(device, config.compile, notify, config.threads)
        stack.callback(engine.close)
        if gpus:
            torch.cuda.manual_seed(seed)
        codecs = envs.observation_codec, envs.action_codec
        setup = Setup(*codecs, envs.count, engine, seed, envs.memory, envs.method)
        with torch.device(device):
            agent = agent_class(settings, setup)
        require_sound(agent)
        if config.average_steps and not list(agent.policy.parameters()):
            raise ConfigError(f"average_steps needs a network, and agent={settings.name} has none.")
        yield Assembly(config, maker, envs, agent, engine, AgentState(agent), gpus)


def _make_envs(
    config: RunConfig,
    maker: EnvMaker,
    found: Findings,
    agent_class: type[Agent],
    settings: AgentSettings,
) -> Envs:
    _require_fit(agent_class, settings.name, found)
    _require_enough_instances(config, maker)
    obeys = found.wants_masks and agent_class.honours_masks
    if found.gives_masks and found.wants_masks and not obeys:
        problem = f"agent={settings.name} does not set honours_masks"
        if config.env.masks is True:
            raise ConfigError(f"env.masks=true, but {problem}.")
        notify(f"{maker.label}'s action masks are ignored, since {problem}.")
    mask_size = found.actions.mask_size if obeys and found.gives_masks else 0
    codec = found.observations.extended(mask_size, settings.memory_columns)
    recipe = Recipe(maker, codec, settings.gamma, config.seed, obeys and not found.gives_masks)
    workers = automatic_count() if config.workers == "auto" else config.workers
    kind = BatchedEnvs if maker.batch_size or config.env.envpool else Envs
    return kind(recipe, found.actions, maker.batch_size or config.num_envs, workers)


def _require_enough_instances(config: RunConfig, maker: EnvMaker) -> None:
    plays_meanwhile = (config.eval_every or config.video_every) and not config.env.exclusive
    several = config.num_envs > 1 and not maker.batch_size
    if config.env.exclusive and several:
        raise ConfigError(f"env.exclusive=true needs num_envs=1, not {config.num_envs}.")
    if maker.batch_size and config.workers not in (1, "auto"):
        raise ConfigError("workers shares out separate envs, but a vector env steps its own.")
    if maker.is_one_instance and (several or plays_meanwhile):
        raise ConfigError(
            "The env function returns the same instance each time, but this run steps several at"
            " once. Make a new env in each call, or set env.exclusive=true to use only one."
        )


def agent_class_of(agent: Mapping[str, Any]) -> type[Agent]:
    target = agent.get("target")
    if not isinstance(target, str):
        raise ConfigError("agent.target is required: the agent's class, as module:Class.")
    return import_class(target, Agent)


def _misfit(agent_class: type[Agent], found: Findings) -> str | None:
    observations, actions = found.observations, found.actions
    if actions.kind not in agent_class.action_kinds:
        return f"actions of {actions.space}"
    finite = all(part.kind == "categories" for part in observations.parts)
    if agent_class.tabular and not finite:
        return f"observations of {observations.space}"
    return None


def _require_fit(agent_class: type[Agent], name: str, found: Findings) -> None:
    if problem := _misfit(agent_class, found):
        fits = (not _misfit(import_class(target, Agent), found) for target in BUILT_IN.values())
        able = ", ".join(itertools.compress(BUILT_IN, fits))
        raise ConfigError(f"agent={name} cannot take {problem}. Agents that can: {able}")
