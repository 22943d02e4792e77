"""Plays the policy while it learns, and keeps the best one in `policy.pt`."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from drl.engine import Engine
from drl.envs import randomness
from drl.evaluation import (
    Scores,
    episode_seeds,
    evaluation_width,
    play_episodes,
    scored,
    video,
    wrappers_that_matter,
)
from drl.evaluation.task import Task
from drl.learning.chooser import Chooser
from drl.policy.files import snapshot, weights_of
from drl.run import tensor_files
from drl.state import same
from drl.terminal.progress import notify
from drl.training.assembly import Assembly
from drl.training.average import WeightAverage
from drl.training.signals import StopSignals

Candidate = dict[str, Any]
"""A `policy` snapshot, with its `score`, its `step`, and the `metric` that `best_by` names."""
_NOTED = ("score", "step", "metric")


def _rank(candidate: Candidate | None) -> tuple[float, ...]:
    return (candidate["metric"], candidate["score"]) if candidate else ()


class Evaluator:
    def __init__(self, parts: Assembly, run: Path, signals: StopSignals) -> None:
        self._parts, self._config, self._network = parts, parts.config, parts.agent.policy
        self._file, self._signals = run / "policy.pt", signals
        # An engine of its own, so that how often a run evaluates leaves no mark on training's.
        self.engine = Engine(parts.engine.device.type, parts.engine.compile, parts.engine.notify)
        self._choose = Chooser(self._network, self.engine)
        self.average = WeightAverage(self._network, self._config.average_steps)
        self.best: Candidate | None = None
        """Of this run so far. Checkpoints hold it."""
        self.kept: Candidate | None = None
        """What the file holds. After a resume, that may come from beyond the checkpoint."""
        self._final_wrappers: dict[str, Any] | None = None

    def restore(self, best: Candidate | None, step: int) -> None:
        self.best = self.kept = best
        with contextlib.suppress(tensor_files.Damaged):
            saved: Any = tensor_files.load(self._file) if self._file.exists() else None
            # Formats 1 and 2 noted no score. Such a file may hold a closing evaluation's winner.
            unscored = saved and "score" not in saved
            if best and unscored and not same(saved["weights"], best["policy"]["weights"]):
                with self._aside(saved["weights"]):
                    scores = self._play(saved, "selection", self._config.eval_episodes)
                saved |= {"score": float(scores.returns.mean()), "step": step}
            if saved and "score" in saved:
                found = {**{key: saved.pop(key, 0.0) for key in _NOTED}, "policy": saved}
                self.kept = found if _rank(found) > _rank(best) else best
        if self.kept or not self._file.exists():
            self.write_policy()

    def goal_reached(self) -> bool:
        goal = self._config.stop_return
        return goal is not None and self.best is not None and self.best["score"] >= goal

    def evaluate(self, step: int) -> dict[str, float]:
        saved = self._snapshot()
        with self._aside(saved["weights"]):
            scores = self._play(saved, "selection", self._config.eval_episodes)
        candidate: Candidate = {
            "score": float(scores.returns.mean()),
            "step": step,
            "metric": self._merit(scores),
            "policy": saved,
        }
        if _rank(candidate) >= _rank(self.best):
            self.best = candidate
        if _rank(candidate) >= _rank(self.kept):
            self.kept = candidate
            self.write_policy()
        point = {
            "eval/mean_return": candidate["score"],
            "eval/mean_length": float(scores.lengths.mean()),
            **{f"eval/{name}": mean for name, mean in scores.metrics.items()},
        }
        return point | ({"eval/episodes_cut": scores.cut} if scores.cut else {})

    def _merit(self, scores: Scores) -> float:
        if not (key := self._config.best_by):
            return 0.0
        if (mean := scores.metrics.get(key.removeprefix("-"))) is None:
            return -math.inf
        return -mean if key.startswith("-") else mean

    def end_training(self) -> None:
        """Closes the training envs, so that evaluation's are the only ones open."""
        self._final_wrappers = self._parts.envs.learnt_by_wrappers()
        self._parts.envs.release()

    def final_scores(self) -> Scores | None:
        saved = self.kept["policy"] if self.kept else self._snapshot()
        with self._aside(saved["weights"]):
            scores = self._play(saved, "final", self._config.final_eval_episodes)
        self.write_policy(saved)
        if self.kept and self.kept["metric"] == -math.inf:
            notify(f"No evaluation gave best_by={self._config.best_by}, so the return decided.")
        return scores

    def clip(self) -> bytes:
        saved, seeds = self._snapshot(), episode_seeds(self._config.seed, "video", 1)
        with self._aside(saved["weights"]):
            return video.clip(self._choose, self._task(saved), seeds)

    def write_policy(self, latest: dict[str, Any] | None = None) -> None:
        if kept := self.kept:
            latest = {**kept["policy"], **{key: kept[key] for key in _NOTED}}
        tensor_files.save(latest or self._snapshot(), self._file)

    def _snapshot(self) -> dict[str, Any]:
        wrappers = self._final_wrappers or self._parts.envs.learnt_by_wrappers()
        saved = snapshot(self._network, wrappers)
        saved["weights"] |= self.average.weights()
        return saved

    def _task(self, saved: dict[str, Any]) -> Task:
        envs, state = self._parts.envs, saved["wrappers"]["state"]
        return Task(self._parts.maker, state, envs.longest_episode, envs.metric_keys)

    def _play(self, saved: dict[str, Any], purpose: str, count: int) -> Any:
        task, wrappers = self._task(saved), saved["wrappers"]
        handled = (wrappers["standardize"] or {}).get("wrapper")
        wrappers["needed"] = wrappers_that_matter(task, self._network.observations, handled)
        seeds = episode_seeds(self._config.seed, purpose, count)
        width = evaluation_width(self._config.num_envs)
        return scored(play_episodes(self._choose, task, seeds, width), task) if count else None

    @contextlib.contextmanager
    def _aside(self, weights: dict[str, Any]) -> Iterator[None]:
        """Playing leaves all of training's state as it was, so a signal may cut it short."""
        network, envs = self._network, self._parts.envs
        with contextlib.ExitStack() as stack:
            if self._config.env.exclusive and not self._final_wrappers:
                stack.callback(self._reopen, envs.state_dict())
                envs.release()
            for module in network.modules():
                stack.callback(setattr, module, "training", module.training)
            stack.callback(network.load_state_dict, weights_of(network))
            network.eval().load_state_dict(weights)
            stack.enter_context(torch.random.fork_rng(self._parts.gpus))
            stack.enter_context(randomness.seeded(0))
            stack.enter_context(self._signals.immediate())
            yield

    def _reopen(self, state: dict[str, Any]) -> None:
        if lost := self._parts.envs.restore(state):
            self._parts.agent.cut_episodes(lost)
            notify("The env was closed for an evaluation, and has begun a new episode.")
