"""Drives the loop and, at their intervals, logs, evaluates and saves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drl.errors import Interrupted, RunError
from drl.evaluation import episode_seeds, play_episodes
from drl.garbage import Housekeeper
from drl.learning.tables import QTable
from drl.loop import interact
from drl.run import folder, policy, tensor_files, video
from drl.run.checkpoints import save_checkpoint
from drl.run.commands import command_line, short
from drl.run.logs import Logs
from drl.run.progress import Progress, notify
from drl.training.assembly import Parts
from drl.training.curves import Curves
from drl.training.signals import StopNow, StopSignals
from drl.training.summary import summarize
from drl.training.table_watch import TableWatch


@dataclass(frozen=True)
class Report:
    """What a callback is given at each point of the curves."""

    steps: int
    episodes: int
    metrics: dict[str, float]
    """By TensorBoard tag."""


Callback = Callable[[Report], bool | None]


class Trainer:
    def __init__(self, parts: Parts, run: Path, logs: Logs, callback: Callback | None) -> None:
        self.parts, self.run, self.logs, self.callback = parts, run, logs, callback
        self.config, self.envs, self.agent = parts.config, parts.envs, parts.agent
        self.curves = Curves(on_gpu=parts.engine.device.type == "cuda")
        self.signals = StopSignals()
        self.greedy = parts.engine.inference(self.agent.policy.greedy)
        self.best: dict[str, Any] | None = None
        """The policy that evaluated best so far, with its score and step."""
        self.last = {"log": 0, "eval": 0, "video": 0, "checkpoint": 0}
        """The step at which each periodic job was last done."""
        self.stop_requested = False
        self.table: TableWatch | None = None
        self.picture: str | None = None
        if isinstance(self.agent.policy, QTable):
            self.table = TableWatch(self.agent.policy, parts.maker, self.agent.config.gamma)
        self.keep_house = Housekeeper()
        self.began = time.monotonic()
        self.timed = (self.began, 0)

    def train(self) -> dict[str, Any]:
        """Returns the summary."""
        with self.signals.installed():
            try:
                self._run_loop()
                # Saved before the closing steps, so an extended run equals one that never paused.
                self._save()
                return self._conclude()
            except StopNow:
                if self.last["checkpoint"] != self.envs.steps:
                    self._save()
                message = f"Stopped and saved at step {self.envs.steps:,}."
                raise Interrupted(
                    f"{message} {self.resume_hint()}", self.signals.received or 0
                ) from None

    def resume_hint(self) -> str:
        return "To continue:\n  " + command_line("drl", "train", f"resume={short(self.run)}")

    def _run_loop(self) -> None:
        envs, curves, signals = self.envs, self.curves, self.signals
        episode_limit = self.config.total_episodes or float("inf")
        progress = Progress(envs.steps, self.config.total_steps, self.config.progress)
        loop = interact(self.agent, envs)
        try:
            while True:
                self._do_due_jobs()
                if self._finished() or envs.episodes >= episode_limit:
                    progress.show(envs.steps, curves.recent_return, final=True)
                    return
                progress.show(envs.steps, curves.recent_return)
                pause = min(self.config.total_steps, *map(self._due_at, self.last))
                for episodes, metrics in loop:
                    if episodes:
                        self.logs.add_episodes(episodes)
                        curves.add_episodes(episodes)
                    if metrics:
                        curves.add_metrics(metrics, envs.steps)
                    if signals.received:
                        raise StopNow
                    if envs.steps >= pause or envs.episodes >= episode_limit:
                        break
        finally:
            progress.close()

    def _finished(self) -> bool:
        goal = self.config.stop_return
        reached = goal is not None and self.best is not None and self.best["score"] >= goal
        return self.stop_requested or reached or self.envs.steps >= self.config.total_steps

    def _due_at(self, job: str) -> float:
        every: int = getattr(self.config, f"{job}_every")
        return (self.last[job] // every + 1) * every if every else float("inf")

    def _do_due_jobs(self) -> None:
        # The order matters: a signal may cut the evaluation short, and a resume then repeats it.
        if self.envs.steps >= self._due_at("video"):
            self._record_clip()
        point = self._evaluate() if self.envs.steps >= self._due_at("eval") else {}
        self._log(point, with_curves=self.envs.steps >= self._due_at("log"))
        if self.envs.steps >= self._due_at("checkpoint"):
            self._save()
        self.keep_house()

    def _log(self, point: dict[str, float], with_curves: bool) -> None:
        steps, now = self.envs.steps, time.monotonic()
        if with_curves:
            point |= self.curves.take_point(steps)
            point |= self.table.distances() if self.table else {}
            if self.config.env.curriculum:
                point["train/curriculum_stage"] = self.envs.curriculum.stage
            point["time/steps_per_second"] = (steps - self.timed[1]) / max(
                now - self.timed[0], 1e-9
            )
            point["time/seconds"] = now - self.began
            self.last["log"], self.timed = steps, (now, steps)
        if point:
            self.logs.add_scalars(steps, point)
            if self.callback and self.callback(Report(steps, self.envs.episodes, point)):
                self.stop_requested = True

    def _play(self, purpose: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = episode_seeds(self.config.seed, purpose, count)
        with torch.random.fork_rng([]), self.signals.immediate():
            return play_episodes(self.agent.policy, self.greedy, self.parts.maker, seeds)

    def _evaluate(self) -> dict[str, float]:
        self._require_finite_weights()
        returns, lengths = self._play("selection", self.config.eval_episodes)
        score, steps = float(returns.mean()), self.envs.steps
        self.last["eval"] = steps
        if self.best is None or score >= self.best["score"]:
            self.best = {
                "score": score,
                "step": steps,
                "policy": policy.snapshot(self.agent.policy),
            }
            self._write_policy()
        return {"eval/mean_return": score, "eval/mean_length": float(lengths.mean())}

    def _record_clip(self) -> None:
        actor = policy.Policy(self.agent.policy, self.greedy)
        seeds = episode_seeds(self.config.seed, "video", 1)
        with torch.random.fork_rng([]), self.signals.immediate():
            clip = video.clip(self.parts.maker, actor, seeds)
        self.logs.add_image(self.envs.steps, "eval/clip", clip)
        self.last["video"] = self.envs.steps

    def _write_policy(self) -> None:
        chosen = self.best["policy"] if self.best else policy.snapshot(self.agent.policy)
        tensor_files.save(chosen, self.run / "policy.pt")

    def _require_finite_weights(self) -> None:
        for name, weights in self.agent.named_parameters():
            if not weights.isfinite().all():
                raise RunError(f"The weights {name} are not finite at step {self.envs.steps}.")

    def _save(self) -> None:
        self._require_finite_weights()
        steps, device = self.envs.steps, self.parts.engine.device
        if self.last["checkpoint"] == steps and steps:
            return
        state = {
            "agent": self.agent.state_dict(),
            "envs": self.envs.state_dict(),
            "curves": self.curves.state_dict(steps),
            "logs": self.logs.sync(),
            "best": self.best,
            "last": {**self.last, "checkpoint": steps},
            "torch_rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state() if device.type == "cuda" else None,
            "compiled": self.parts.engine.compiled,
            "seconds": time.monotonic() - self.began,
        }
        save_checkpoint(self.run, steps, state, self.config.keep_checkpoints)
        self.last["checkpoint"] = steps
        if not self.best:
            self._write_policy()

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.load_state_dict(state["agent"])
        if lost := self.envs.restore(state["envs"]):
            self.agent.cut_episodes(lost)
            notify(
                "The env did not repeat its episode from the same seed and actions, so that"
                " episode restarts. This run will differ from an unbroken one."
            )
        self.curves.load_state_dict(state["curves"])
        self.best, self.last = state["best"], state["last"]
        torch.set_rng_state(state["torch_rng"])
        if state["cuda_rng"] is not None and self.parts.engine.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_rng"])
        self.began -= state["seconds"]
        self.timed = (time.monotonic(), self.envs.steps)
        self._write_policy()

    def _conclude(self) -> dict[str, Any]:
        config, steps = self.config, self.envs.steps
        # Without an earlier evaluation, the last policy has nothing to be compared with.
        point = self._evaluate() if self.best and self.last["eval"] != steps else {}
        self._log(point, with_curves=self.last["log"] != steps)
        if self.best:
            self.agent.policy.load_state_dict(self.best["policy"]["weights"])
        count = config.final_eval_episodes
        returns = self._play("final", count)[0] if count else None
        if returns is not None:
            self.logs.add_scalars(steps, {"eval/final_return": float(returns.mean())})
        if self.table:
            self.picture = self.table.policy_text()
            self.logs.add_image(steps, "values", video.encode_image([self.table.heat_map()], "png"))
        policy_step = self.best["step"] if self.best else steps
        summary = summarize(self.parts, time.monotonic() - self.began, returns, policy_step)
        folder.write_summary(self.run, summary)
        return summary
