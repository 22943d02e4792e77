"""Which stage new episodes are played at."""

from collections.abc import Sequence
from statistics import fmean

from drl.config import Stage


class Curriculum:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.stage = 0
        """`len(stages)` is the task itself."""
        self.returns: list[float] = []

    def add_episode(self, stage: int, episode_return: float) -> None:
        if stage != self.stage or stage == len(self.stages):
            return
        current = self.stages[stage]
        self.returns = [*self.returns, episode_return][-current.window :]
        if len(self.returns) == current.window and fmean(self.returns) >= current.until_return:
            self.stage, self.returns = stage + 1, []
