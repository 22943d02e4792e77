"""The settings of a run. Each agent declares its own beside its code."""

import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from drl import __version__
from drl.settings import Count, PositiveCount, Settings, overlay

_NAMES_IN_USE = (
    *("step", "return", "length", "episodes", "episodes_cut", "episode_return", "episode_length"),
    *("mean_return", "mean_length", "final_return", "return_mean", "return_std", "success_rate"),
)


class ClassConfig(Settings):
    target: str
    """As `module:Class`."""
    kwargs: dict[str, Any] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_alone_is_enough(cls, value: Any) -> Any:
        return {"target": value} if isinstance(value, str) else value


class Stage(Settings):
    kwargs: dict[str, Any]
    """Laid over `env.kwargs` during this stage."""
    until_return: float
    """The stage ends when its recent episodes average this."""
    window: PositiveCount = 20
    """How many recent episodes are averaged."""


class ImageSettings(Settings):
    channels: Literal["auto", "first", "last", "shorter"] = "auto"
    """Which end of an image's shape holds them. `auto` takes two equal sides as the picture, and
    otherwise the `shorter` end."""
    scale: Literal["bounds", "dtype"] = "bounds"
    """Divide by the space's largest finite bound, or by 255 if it is uint8 and 1 otherwise."""
    stacked: Literal["auto"] | bool = "auto"
    """Its first axis holds the latest frames, which replay then stores once each. `auto` knows
    Gymnasium's `FrameStackObservation`."""


class EnvConfig(Settings):
    name: str = "gym"
    """Labels run folders and reports."""
    id: str | None = None
    """A Gymnasium id. `module:Id` imports the module first."""
    suite: Literal["atari", "minatar", "minigrid"] | None = None
    """Make the env with this benchmark's standard preprocessing."""
    kwargs: dict[str, Any] = {}
    """Passed to `gymnasium.make`."""
    eval_kwargs: dict[str, Any] = {}
    """Laid over `kwargs` wherever the policy is evaluated or shown."""
    metrics: list[str] = []
    """Keys of an episode's last `info` to log, besides `is_success`."""
    masks: Literal["auto"] | bool = "auto"
    """Obey `info["action_mask"]` or `action_masks()`. `auto` does wherever there is one, Taxi's
    advice aside; `true` insists."""
    envpool: bool = False
    """Train on EnvPool's env of this id. Evaluation stays on Gymnasium's."""
    wrappers: list[ClassConfig] = []
    """Applied in order: `module:Class`, or `{target: module:Class, kwargs: {...}}`."""
    shaping: ClassConfig | None = None
    """A `drl.PotentialShaping` subclass, used in training only."""
    curriculum: list[Stage] = []
    """Easier stages to train on before the task itself: `{kwargs: {...}, until_return: x}`."""
    remake_each_episode: bool = False
    """Make a new env for each episode, so that one with leftover state resumes exactly."""
    solved_return: float | None = None
    """The mean return that counts as solved; by default the env's registered threshold."""
    eval_max_steps: PositiveCount | None = None
    """Where evaluation cuts an episode if the env has no time limit; by default it finds out."""
    own_return: Literal["innermost", "as_made"] = "innermost"
    """Scores are the `innermost` env's rewards. `as_made` includes the wrappers that the env's id
    or function applies, for when those define the task."""
    exclusive: bool = False
    """Only one instance can be open at a time. It sets num_envs=1."""
    images: ImageSettings = ImageSettings()
    """How an observation that is an image is read: `channels`, `scale` and `stacked`."""

    @pydantic.field_validator("metrics", mode="before")
    @classmethod
    def _fit_for_tags_and_columns(cls, keys: Any) -> Any:
        keys = [keys] if isinstance(keys, str) else keys
        for key in map(str, keys if isinstance(keys, list) else ()):
            if not re.fullmatch(r"[^\W\d][\w./ -]*", key) or key in _NAMES_IN_USE:
                raise ValueError(
                    f"metrics cannot hold '{key}'. A key starts with a letter, has no commas or"
                    f" quotes, and is none of drl's own: {', '.join(_NAMES_IN_USE)}"
                )
        return keys


class RunConfig(Settings):
    agent: dict[str, Any]
    env: EnvConfig
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Decides all randomness."""
    total_steps: PositiveCount = 100_000
    """Environment steps, summed over envs. It ends the run and changes no schedule."""
    total_episodes: PositiveCount | None = None
    """A second limit; the first one reached ends the run."""
    stop_return: float | None = None
    """End the run when a periodic evaluation reaches this mean return."""
    num_envs: Annotated[int, Field(ge=1, le=4096)] = 8
    """Copies of the env that are stepped together. A vector env brings its own number."""
    workers: Literal["auto"] | PositiveCount = 1
    """Processes that share the envs, this one included; `auto` is two on Linux, given two cores.
    It never changes the result."""
    eval_every: Count = 20_000
    """Steps between the evaluations that choose the saved policy; 0 keeps the last policy."""
    eval_episodes: PositiveCount = 10
    """Episodes in each periodic evaluation."""
    best_by: str | None = None
    """Choose the saved policy by `success_rate` or one of `env.metrics`, and only then by return.
    With a minus sign, as in `-cost`, lower is better."""
    final_eval_episodes: Count = 20
    """Fresh episodes behind the summary's score; 0 skips it."""
    average_steps: Count = 0
    """Evaluate and save a running average of the policy's weights over about this many steps."""
    checkpoint_every: Count = 50_000
    """Steps between checkpoints; 0 leaves only the final one."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    """How many of the newest checkpoints are kept."""
    log_every: PositiveCount = 1000
    """Steps between points on the TensorBoard curves."""
    video_every: Count = 0
    """Steps between clips of the policy in TensorBoard; 0 records none."""
    progress: bool = True
    """Show progress in the terminal."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` uses CUDA when it is available."""
    compile: Literal["auto"] | bool = "auto"
    """`auto` compiles the update where it can; `true` insists; `false` runs plain PyTorch."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """Threads for matrix products."""
    run_dir: str | None = None
    """The run's folder; by default a new one under `runs/`."""
    resume: str | None = None
    """A run or checkpoint to continue. `auto` continues `run_dir` if it exists."""
    imports: str | None = None
    """For a resume: modules that came with the run and may be imported, with spaces between."""
    init_from: str | None = None
    """A run or `policy.pt` whose weights this new run's policy starts from."""
    # What changes if the env turns out to show images, by dotted key; and whether it did.
    for_images: dict[str, Any] = {}
    has_image_defaults: bool = False
    started_by: str = __version__  # The version whose defaults the run has.

    def with_image_defaults(self) -> dict[str, Any]:
        changes = {**self.for_images, "has_image_defaults": bool(self.for_images)}
        return overlay(self.model_dump(), changes) | {"for_images": {}}

    @pydantic.field_validator("env", mode="before")
    @classmethod
    def _name_keys_in_full(cls, value: Any) -> Any:
        return EnvConfig.parse(value, "env.") if isinstance(value, dict) else value

    @pydantic.model_validator(mode="after")
    def _best_by_a_logged_metric(self) -> Self:
        known = ["success_rate", *self.env.metrics]
        if self.best_by and self.best_by.removeprefix("-") not in known:
            raise ValueError(f"best_by={self.best_by} should be success_rate, or in env.metrics")
        if self.best_by and not self.eval_every:
            raise ValueError("best_by chooses among periodic evaluations, so it needs eval_every")
        return self
