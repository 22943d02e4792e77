"""Drives the loop and, at their intervals, logs, evaluates and saves."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from drl.envs import randomness
from drl.errors import Interrupted, RunError
from drl.evaluation import video
from drl.garbage import Collector
from drl.learning.tables import QTable
from drl.loop import interact
from drl.run import folder
from drl.run.checkpoints import save_checkpoint
from drl.run.logs import Logs
from drl.terminal.commands import command_line, short
from drl.terminal.progress import Progress, notify
from drl.training.assembly import Assembly
from drl.training.curves import Clock, Curves
from drl.training.evaluator import Evaluator
from drl.training.intervals import Intervals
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
    agent: Any
    """The live agent."""
    dir: Path
    """The run's folder."""


Callback = Callable[[Report], bool | None]


class Trainer:
    def __init__(self, parts: Assembly, run: Path, callback: Callback | None) -> None:
        self.parts, self.run, self.callback = parts, run, callback
        self.config, self.envs, self.agent = parts.config, parts.envs, parts.agent
        self.curves = Curves(on_gpu=parts.engine.device.type == "cuda")
        self.clock = Clock()
        self.intervals = Intervals(self.config)
        self.signals = StopSignals()
        self.evaluator = Evaluator(parts, run, self.signals)
        self.stop_requested = False
        self._saved_at: int | None = None
        is_plain = not (self.envs.observation_codec.mask_size or parts.maker.batch_size)
        self.table: TableWatch | None = None
        if isinstance(self.agent.policy, QTable) and is_plain:
            self.table = TableWatch(self.agent.policy, parts.maker, self.agent.config.gamma)
        self.collect_garbage = Collector()

    def train(self, logs: Logs) -> dict[str, Any]:
        """Returns the summary."""
        self.logs = logs
        with (
            self.signals.installed(),
            contextlib.closing(self.evaluator.engine),
            contextlib.closing(self.collect_garbage),
        ):
            try:
                self._run_loop()
                # Saved before the closing steps, so an extended run equals one that never paused.
                self._save()
                return self._conclude()
            except StopNow:
                self.signals.heeded.set()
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
                pause = self.intervals.next_pause()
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
        out_of_steps = self.envs.steps >= self.config.total_steps
        return out_of_steps or self.stop_requested or self.evaluator.goal_reached()

    def _do_due_jobs(self) -> None:
        steps, intervals = self.envs.steps, self.intervals
        if intervals.is_due("average", steps):
            self.evaluator.average.update()
            intervals.last["average"] = steps
        # The order matters: a signal may cut the evaluation short, and a resume then repeats it.
        if intervals.is_due("video", steps):
            self.logs.add_image(steps, "eval/clip", self.evaluator.clip())
            intervals.last["video"] = steps
        point = self._evaluate() if intervals.is_due("eval", steps) else {}
        self._log(point, with_curves=intervals.is_due("log", steps))
        if intervals.is_due("checkpoint", steps):
            self._save()
        self.collect_garbage()

    def _log(self, point: dict[str, float], with_curves: bool) -> None:
        steps = self.envs.steps
        if with_curves:
            self.curves.add_metrics(self.agent.current_metrics(), steps)
            point |= self.curves.take_point(steps, self.envs.metric_keys)
            point |= self.table.distances() if self.table else {}
            if self.config.env.curriculum:
                point["train/curriculum_stage"] = self.envs.curriculum.stage
            point |= self.clock.take_point(steps)
            self.intervals.last["log"] = steps
        if point:
            self.logs.add_scalars(steps, point)
            if self.callback and self.callback(
                Report(steps, self.envs.episodes, point, self.agent, self.run)
            ):
                self.stop_requested = True

    def _evaluate(self) -> dict[str, float]:
        self._require_finite_weights()
        point = self.evaluator.evaluate(self.envs.steps)
        self.intervals.last["eval"] = self.envs.steps
        return point

    def _require_finite_weights(self) -> None:
        for name, weights in self.agent.named_parameters():
            if not weights.isfinite().all():
                raise RunError(f"The weights {name} are not finite at step {self.envs.steps}.")

    def _save(self) -> None:
        self._require_finite_weights()
        steps, device = self.envs.steps, self.parts.engine.device
        if self._saved_at == steps:
            return
        state = {
            **self.parts.state.take(),
            "engine": self.parts.engine.state_dict(),
            "average": self.evaluator.average.state_dict(),
            "envs": self.envs.state_dict(),
            "curves": self.curves.state_dict(steps),
            "logs": self.logs.sync(),
            "best": self.evaluator.best,
            "last": {**self.intervals.last, "checkpoint": steps},
            "generators": randomness.states(),
            "cuda_rng": torch.cuda.get_rng_state() if device.type == "cuda" else None,
            "seconds": self.clock.seconds(),
        }
        save_checkpoint(self.run, steps, state, self.config.keep_checkpoints)
        self.intervals.last["checkpoint"] = self._saved_at = steps
        if not self.evaluator.kept:
            self.evaluator.write_policy()

    def restore(self, state: dict[str, Any]) -> None:
        with torch.device(self.parts.engine.device):
            self.parts.state.put_back(state)
        self.evaluator.average.load_state_dict(state["average"])
        if lost := self.envs.restore(state["envs"]):
            self.agent.cut_episodes(lost)
            if self.envs.resumes_exactly:
                notify(
                    "The env did not repeat its episode from the same seed and actions, so that"
                    " episode restarts. This run will differ from an unbroken one."
                )
        self.curves.load_state_dict(state["curves"])
        self.intervals.last, self._saved_at = state["last"], self.envs.steps
        self.evaluator.restore(state["best"], self.envs.steps)
        self.parts.engine.load_state_dict(state["engine"])
        randomness.set_states(state["generators"])
        if state["cuda_rng"] is not None and self.parts.engine.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_rng"])
        self.clock = Clock(self.envs.steps, state["seconds"])

    def _conclude(self) -> dict[str, Any]:
        steps, evaluator, last = self.envs.steps, self.evaluator, self.intervals.last
        evaluator.end_training()
        # Without an earlier evaluation, the last policy has nothing to be compared with.
        point = self._evaluate() if evaluator.best and last["eval"] != steps else {}
        self._log(point, with_curves=last["log"] != steps)
        if scores := evaluator.final_scores():
            self.logs.add_scalars(steps, {"eval/final_return": float(scores.returns.mean())})
        if self.table:
            self.logs.add_image(steps, "values", video.encode_image([self.table.heat_map()], "png"))
        policy_step = evaluator.kept["step"] if evaluator.kept else steps
        summary = summarize(self.parts, self.clock.seconds(), scores, policy_step)
        folder.write_summary(self.run, summary)
        return summary
