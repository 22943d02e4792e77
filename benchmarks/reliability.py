"""Kills, the cost of checkpoints, and a long run.

python benchmarks reliability [kills] [checkpoints] [frames] [long_run] [--kills 100]
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
from common import HERE, TRAIN, print_machine, print_table, words

import drl
from drl.compose import compose
from drl.run import tensor_files
from drl.run.checkpoints import load_newest, save_checkpoint
from drl.training.assembly import assembled, resolve
from drl.training.trainer import Trainer

sys.path.append(str(HERE.parent / "tests"))
from helpers import assert_same_run

KILLED = {
    "dqn": ("lunarlander", 8000),
    "reinforce": ("cartpole", 40_000),
    "actor_critic": ("acrobot", 15_000),
    "ppo": ("lunarlander", 12_000),
    "sac": ("pendulum", 7000),
    "td3": ("hopper", 6000),
    "q_learning": ("taxi", 30_000),
    "sarsa": ("cliffwalking", 30_000),
    "expected_sarsa": ("frozenlake", 30_000),
    "dyna_q": ("gridworld", 20_000),
    "options": ("four_rooms", 30_000),
}


def kill_repeatedly(agent, count, folder):
    """Kills runs, and their resumes, until `count` kills have landed. Returns what was counted."""
    env, steps = KILLED[agent]
    settings = {"agent": agent, "env": env, "total_steps": steps, "checkpoint_every": steps // 40}
    settings |= {
        "eval_every": steps // 3,
        "eval_episodes": 2,
        "final_eval_episodes": 0,
        "device": "cpu",
    }
    unbroken = drl.train(run_dir=folder / agent, progress=False, **settings)
    rng, kills, in_save, runs = random.Random(agent), 0, 0, 0
    while kills < count:
        run, runs = folder / f"{agent}{runs}", runs + 1
        for _ in range(min(3, count - kills)):
            stale, before = set(run.glob("checkpoints/.*")), set(run.glob("events.*"))
            command = [*TRAIN, *words(settings), "progress=false", f"run_dir={run}", "resume=auto"]
            fresh = not run.exists()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            while process.poll() is None and (
                not run.exists() if fresh else set(run.glob("events.*")) == before
            ):
                time.sleep(0.0005)
            time.sleep(rng.random() ** 2 * unbroken.summary["wall_seconds"] * 0.7)
            aims_at_save = rng.random() < 0.4
            while (
                aims_at_save
                and process.poll() is None
                and not set(run.glob("checkpoints/.*")) - stale
            ):
                pass
            process.kill()
            if (status := process.wait()) != -9:
                assert status == 0, f"{run} failed to resume"
                break
            kills, in_save = kills + 1, in_save + bool(set(run.glob("checkpoints/.*")) - stale)
        assert_same_run(unbroken.dir, drl.train(resume=run).dir)
    return kills, in_save, runs


def kills(folder, options):
    with ProcessPoolExecutor(2) as pool:
        jobs = [
            pool.submit(kill_repeatedly, agent, -(-options.kills // len(KILLED)), folder)
            for agent in KILLED
        ]
        total, in_save, runs = map(sum, zip(*(job.result() for job in jobs), strict=True))
    return [[f"{total} kills of {runs} runs, {in_save} of them during a save", "all identical"]]


def checkpoints(folder, options):
    spent, save = [], Trainer._save

    def timed_save(trainer):
        began = time.perf_counter()
        save(trainer)
        spent.append(time.perf_counter() - began)

    Trainer._save = timed_save
    seconds = drl.train(run_dir=folder / "default", progress=False).summary["wall_seconds"]
    Trainer._save = save
    config = resolve(compose({"agent.buffer_size": 1_000_000, "compile": False}))
    with assembled(config, None) as parts:
        parts.envs.start()
        transition, _ = parts.envs.step(parts.agent.act(parts.envs.observations))
        for _ in range(1_000_000 // config.num_envs):
            parts.agent.replay.add(transition)
        path, times = folder / "full.pt", [time.perf_counter()]
        tensor_files.save(parts.agent.state_dict(), path)
        times.append(time.perf_counter())
        parts.agent.load_state_dict(tensor_files.load(path))
        times.append(time.perf_counter())
    saving, loading = times[1] - times[0], times[2] - times[1]
    full = f"{path.stat().st_size / 1e6:.0f} MB, saved in {saving:.2f} s, loaded in {loading:.2f} s"
    return [
        ["checkpoints' share of the default run", f"{sum(spent) / seconds:.1%}"],
        ["a full buffer of 1,000,000 LunarLander transitions", full],
    ]


def frames(folder, options):
    """Atari's replay, filled with 500 steps of Pong from each env over and over."""
    config = resolve(compose({"env": "pong", "agent.buffer_size": 1_000_000, "compile": False}))
    with assembled(config, None) as parts:
        parts.envs.start()
        rng, replay, seconds = np.random.default_rng(0), parts.agent.replay, []
        played = [parts.envs.step(rng.integers(6, size=config.num_envs))[0] for _ in range(500)]
        before, steps = psutil.Process().memory_info().rss, itertools.cycle(played)
        for step, count in enumerate((1_000_000, *[config.checkpoint_every] * 2)):
            for transition in itertools.islice(steps, count // config.num_envs):
                replay.add(transition)
            began = time.perf_counter()
            save_checkpoint(folder, step, parts.state.take(), config.keep_checkpoints)
            seconds.append(time.perf_counter() - began)
        memory, began = psutil.Process().memory_info().rss - before, time.perf_counter()
        parts.state.put_back(load_newest(folder, print))
    loading = time.perf_counter() - began
    disk = sum(path.stat().st_size for path in (folder / "checkpoints").rglob("*"))
    return [
        ["1,000,000 Pong transitions", f"{memory / 1e9:.1f} GB, loaded in {loading:.0f} s"],
        ["their three checkpoints", f"{disk / 1e9:.2f} GB, the last saved in {seconds[-1]:.1f} s"],
    ]


def long_run(folder, options):
    steps, points = 10 * resolve(compose({"agent": options.agent})).total_steps, []

    def watch(report):
        if speed := report.metrics.get("time/steps_per_second"):
            points.append((psutil.Process().memory_info().rss / 2**20, 1 / speed))

    drl.train(
        options.agent, total_steps=steps, run_dir=folder / "long", progress=False, callback=watch
    )
    tenths = [points[i * len(points) // 10 : (i + 1) * len(points) // 10] for i in range(10)]
    return [
        [
            f"MB in each tenth of {steps:,} steps",
            ", ".join(f"{fmean(m for m, _ in t):.0f}" for t in tenths),
        ],
        [
            "thousand steps/s in each tenth",
            ", ".join(f"{1e-3 / fmean(s for _, s in t):.1f}" for t in tenths),
        ],
    ]


def main():
    parts = {part.__name__: part for part in (kills, long_run, checkpoints, frames)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--agent", default="dqn", help="for the long run")
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in options.parts for row in parts[name](Path(folder), options)]
    print_table(["measured", "result"], rows)


if __name__ == "__main__":
    main()
