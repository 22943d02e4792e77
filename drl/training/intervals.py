"""When a run's periodic jobs are due."""

from typing import Literal, get_args

from drl.config import RunConfig

Job = Literal["log", "eval", "video", "checkpoint"]


class Intervals:
    """A job is due at each multiple of its `<job>_every`, so the number of envs shifts nothing."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self.last: dict[Job, int] = dict.fromkeys(get_args(Job), 0)
        """The step at which each job was last done."""

    def is_due(self, job: Job, steps: int) -> bool:
        return steps >= self._due_at(job)

    def next_pause(self) -> float:
        return min(self._config.total_steps, *map(self._due_at, self.last))

    def _due_at(self, job: Job) -> float:
        every: int = getattr(self._config, f"{job}_every")
        return (self.last[job] // every + 1) * every if every else float("inf")
