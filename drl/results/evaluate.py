"""Score a run's saved policy on fresh episodes."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drl.envs import randomness
from drl.envs.make import AnyEnv, EnvFactory
from drl.envs.workers import automatic_count
from drl.errors import ConfigError
from drl.evaluation import episode_seeds, play_episodes, scored, solved_return
from drl.imports import project_on_path
from drl.results.saved import saved_policy, saved_task
from drl.results.settings import EvaluateSettings
from drl.results.sharing import play_shared
from drl.results.statistics import interval_of_mean


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean: float
    std: float
    interval: list[float] | None
    """The 95% bootstrap interval of the mean."""
    mean_length: float
    solved_return: float | None
    solved: bool | None
    """None for an env that has no threshold, and if any episode was cut."""
    returns: list[float]
    episodes_cut: int
    """Those that never ended, and whose returns are therefore only partial."""
    metrics: dict[str, float]
    """`success_rate`, and the mean of each key in `env.metrics`."""

    def __str__(self) -> str:
        lines = [
            f"Return over {self.episodes} episodes: mean {self.mean:.2f}, spread {self.std:.2f},"
            f" from {min(self.returns):.2f} to {max(self.returns):.2f}"
        ]
        lines += [f"{name}: {mean:.4g}" for name, mean in self.metrics.items()]
        if self.episodes_cut:
            lines.append(f"{self.episodes_cut} of them never ended and were cut short")
        if self.interval:
            lines.append("95% interval of the mean: {:.2f} to {:.2f}".format(*self.interval))
        if self.solved is not None:
            lines.append(
                f"{'Solved' if self.solved else 'Not solved'}: needs {self.solved_return:g}"
            )
        return "\n".join(lines)


def evaluate(
    run: str | Path, env: AnyEnv | EnvFactory | None = None, **settings: Any
) -> Evaluation:
    """`settings` are those of `drl evaluate --help`. `env` replaces the run's own env."""
    config = EvaluateSettings.parse({"run": run, **settings})
    with project_on_path():
        policy = saved_policy(config)
        task, width = saved_task(config, policy, env)
        seeds = episode_seeds(config.seed, "evaluate", config.episodes)
        # Only Gymnasium's own envs are known to bear being forked.
        is_stock = task.maker.is_stock and width > 1 and config.episodes >= 2 * width
        automatic = automatic_count() if is_stock else 1
        workers = automatic if config.workers == "auto" else config.workers
        if workers > 1 and (width == 1 or task.maker.batch_size):
            raise ConfigError("This run keeps to one instance of its env, so workers should be 1.")
        play = functools.partial(play_episodes, policy.chooser(config.sample), task, width=width)
        with randomness.seeded(0):
            returns, lengths, cut, metrics = scored(play_shared(play, seeds, workers), task)
        goal, mean = solved_return(task.maker), float(returns.mean())
    interval = interval_of_mean(returns)
    return Evaluation(
        episodes=config.episodes,
        mean=mean,
        std=float(returns.std()),
        interval=None if interval is None else interval.tolist(),
        mean_length=float(lengths.mean()),
        solved_return=goal,
        solved=None if goal is None or cut else mean >= goal,
        returns=returns.tolist(),
        episodes_cut=cut,
        metrics=metrics,
    )
