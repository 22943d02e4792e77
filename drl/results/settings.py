"""The settings of the commands that read runs. Kept apart so that `--help` imports no torch."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from drl.classes import name_of
from drl.settings import Count, Fraction, Settings, normalize_key

Axis = Literal["steps", "seconds"]


class RunSettings(Settings):
    run: Path
    """A run's folder."""
    network: str | None = None
    """For an agent with its own `PolicyNetwork` class: that class, as `module:Class`."""
    encoder: str | None = None
    """The `agent.encoder` class, as `module:Class`, if it is no longer where the run found it."""
    imports: str | None = None
    """Modules that came with the run and may be imported, with spaces between."""

    @pydantic.field_validator("network", "encoder", mode="before")
    @classmethod
    def _a_class_will_do(cls, value: Any) -> Any:
        return name_of(value) if isinstance(value, type) else value


class EpisodeSettings(RunSettings):
    seed: Count = 0
    """Chooses the episodes. None of them is a training or selection episode."""
    sample: bool = False
    """Draw actions from the policy's distribution, rather than take the likeliest."""
    env_kwargs: dict[str, Any] = {}
    """Changes to the env's settings. On the command line: env.kwargs.enable_wind=true"""


class EvaluateSettings(EpisodeSettings):
    episodes: Annotated[int, pydantic.Field(ge=1, le=1_000_000)] = 100
    """How many episodes to play."""
    workers: Literal["auto"] | Annotated[int, pydantic.Field(ge=1, le=256)] = "auto"
    """Processes that share the episodes, on Linux; `auto` is two for Gymnasium's own envs."""
    format: Literal["text", "json"] = "text"
    """How the command prints the result. `--json` is short for format=json."""


class PlaySettings(EpisodeSettings):
    episodes: Annotated[int, pydantic.Field(ge=1, le=1000)] = 1
    """How many episodes to show."""
    out: Path | None = None
    """A .gif or .mp4 to write, which needs no display. Without it, a window opens."""


class ExportSettings(RunSettings):
    out: Path | None = None
    """The file to write; by default policy.onnx or policy.pt2 in the run's folder."""
    format: Literal["onnx", "pt2"] | None = None
    """ONNX, or `torch.export`'s format; by default the ending of `out`, else ONNX."""


class ReportSettings(Settings):
    runs: list[Path] = [Path("runs")]
    """Runs, folders that hold runs at any depth, or patterns such as runs/dqn_*."""
    out: Path = Path("report")
    """The folder that gets the page, its figures and its tables."""
    tags: Annotated[list[str], pydantic.Field(min_length=1)] = ["train/episode_return"]
    """The TensorBoard tags to draw, a figure each."""
    x: Annotated[list[Axis], pydantic.Field(min_length=1, max_length=2)] = ["steps", "seconds"]
    """What they are drawn against."""
    smoothing: Fraction = 0.0
    """Average each curve over this share of its width."""
    group_by: list[str] | None = None
    """The settings that tell groups of one agent and env apart; by default all but the seed."""
    labels: dict[str, str] = {}
    """Other names for agents, envs, settings, tags or whole groups: labels.dqn=DQN"""
    score: str = "return"
    """What the tables compare: `return`, `success_rate`, or one of `env.metrics`."""
    reference: dict[str, tuple[float, float]] = {}
    """By env, the scores that count as 0 and 1 over several envs: reference.cartpole=[0,500]"""
    formats: list[Literal["png", "svg", "pdf"]] = ["png"]
    """Of the figures' files: png, svg, pdf."""

    @pydantic.field_validator("runs", "tags", "x", "group_by", "formats", mode="before")
    @classmethod
    def _one_is_enough(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        values = [value] if isinstance(value, str | Path) else value
        if info.field_name in ("x", "formats", "group_by") and isinstance(values, list | tuple):
            return list(dict.fromkeys(normalize_key(str(each)) for each in values))
        return values

    @pydantic.field_validator("labels", mode="before")
    @classmethod
    def _numbers_are_text(cls, value: Any) -> Any:
        return {str(k): str(x) for k, x in value.items()} if isinstance(value, dict) else value
