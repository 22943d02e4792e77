"""Plays the policy while it learns, and keeps the best one in `policy.pt`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drl import video
from drl.evaluation import episode_seeds, play_episodes
from drl.run import policy, tensor_files
from drl.training.assembly import Parts
from drl.training.signals import StopSignals


class Examiner:
    def __init__(self, parts: Parts, run: Path, signals: StopSignals) -> None:
        self._config, self._maker, self._network = parts.config, parts.maker, parts.agent.policy
        self._run, self._signals = run, signals
        self._greedy = parts.engine.inference(self._network.greedy)
        self.best: dict[str, Any] | None = None
        """The policy that evaluated best so far, with its score and step."""

    def goal_reached(self) -> bool:
        goal = self._config.stop_return
        return goal is not None and self.best is not None and self.best["score"] >= goal

    def evaluate(self, step: int) -> dict[str, float]:
        returns, lengths = self._play("selection", self._config.eval_episodes)
        score = float(returns.mean())
        if self.best is None or score >= self.best["score"]:
            self.best = {"score": score, "step": step, "policy": policy.snapshot(self._network)}
            self.write_policy()
        return {"eval/mean_return": score, "eval/mean_length": float(lengths.mean())}

    def final_returns(self) -> np.ndarray | None:
        """Of the best policy, whose weights replace the agent's, so training must be over."""
        if self.best:
            self._network.load_state_dict(self.best["policy"]["weights"])
        count = self._config.final_eval_episodes
        return self._play("final", count)[0] if count else None

    def clip(self) -> bytes:
        actor = policy.Policy(self._network, self._greedy)
        with self._aside():
            return video.clip(self._maker, actor, episode_seeds(self._config.seed, "video", 1))

    def write_policy(self) -> None:
        chosen = self.best["policy"] if self.best else policy.snapshot(self._network)
        tensor_files.save(chosen, self._run / "policy.pt")

    def _play(self, purpose: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = episode_seeds(self._config.seed, purpose, count)
        with self._aside():
            return play_episodes(self._network, self._greedy, self._maker, seeds)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """Playing leaves training's random state alone, so a signal may cut it short."""
        with torch.random.fork_rng([]), self._signals.immediate():
            yield
