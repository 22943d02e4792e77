"""What a run can show when its policy is a table: its distance from the truth, and a map."""

import contextlib

import numpy as np

from drl.envs.make import EnvMaker
from drl.errors import ConfigError
from drl.evaluation.task import Task
from drl.learning.tables import QTable
from drl.tabular.board import board_of
from drl.tabular.model import Model

# Beyond this, solving could take longer than the run.
_MOST_ENTRIES_TO_SOLVE = 50_000


class TableWatch:
    def __init__(self, table: QTable, maker: EnvMaker, gamma: float) -> None:
        self._table, self._exact = table, None
        with contextlib.closing(Task(maker).player(0)) as player, contextlib.suppress(ConfigError):
            env, changed = (
                player.env,
                player.keeper or maker.config.shaping or maker.config.eval_kwargs,
            )  # The model ignores those.
            self._board = board_of(env, table.state_count, table.action_count)
            if not changed and table.state_count * table.action_count <= _MOST_ENTRIES_TO_SOLVE:
                model = Model(env)
                if model.shape == (table.state_count, table.action_count):
                    self._exact = model.q_values(gamma)
                    self._visited, self._starts = model.visited_states(), model.starts

    def distances(self) -> dict[str, float]:
        if self._exact is None:
            return {}
        q = self._table.array()
        errors = np.abs(q - self._exact)[self._visited]
        point = {
            "exact/max_q_error": float(errors.max()),
            "exact/mean_q_error": float(errors.mean()),
        }
        if self._starts is not None:
            gap = self._starts.dot(q.max(1) - self._exact.max(1))
            point["exact/start_value_error"] = abs(float(gap))
        return point

    def policy_text(self) -> str:
        return self._board.policy_text(self._table.array().argmax(1))

    def heat_map(self) -> np.ndarray:
        return self._board.heat_map(self._table.array().max(1))
