"""When a run's periodic jobs are due."""

from typing import Literal, get_args

from drl.config import RunConfig
from drl.training import average

Job = Literal["log", "eval", "video", "checkpoint", "average"]


class Intervals:
    """A job is due at each multiple of its interval, so the number of envs shifts nothing."""

    def __init__(self, config: RunConfig) -> None:
        self._total_steps = config.total_steps
        self._every: dict[Job, int] = {
            "log": config.log_every,
            "eval": config.eval_every,
            "video": config.video_every,
            "checkpoint": config.checkpoint_every,
            "average": -(-config.average_steps // average.SAMPLES),
        }
        self.last: dict[Job, int] = dict.fromkeys(get_args(Job), 0)
        """The step at which each job was last done."""

    def is_due(self, job: Job, steps: int) -> bool:
        return steps >= self._due_at(job)

    def next_pause(self) -> float:
        return min(self._total_steps, *map(self._due_at, self.last))

    def _due_at(self, job: Job) -> float:
        every = self._every[job]
        return (self.last[job] // every + 1) * every if every else float("inf")
