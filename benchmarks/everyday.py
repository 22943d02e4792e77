"""Everything around training: two runs at once, workers, sweeps, commands, and calling a policy.

python benchmarks everyday [part ...]
"""

import argparse
import collections
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import HERE, TRAIN, peers_python, print_machine, print_table, timed

import drl
from drl.compose import compose
from drl.loop import interact
from drl.run.folder import read_config
from drl.spaces import ObservationCodec
from drl.training.assembly import assembled, resolve

DRL = Path(sys.executable).with_name("drl")


def peer(task, *arguments):
    """One of `peer_tasks.py`: the whole process, and what it reported."""
    result = timed([peers_python(), HERE / "peer_tasks.py", task, *arguments])
    return result.seconds, json.loads(result.output.splitlines()[-1])


def two_at_once(folder, run):
    def train(name):
        return timed([*TRAIN, f"run_dir={folder / name}"]).seconds

    alone = train("alone")
    with ThreadPoolExecutor(2) as pool:
        together = max(pool.map(train, "ab"))
    yield "two default runs at once, against one alone", f"{together / alone:.2f}x the time"
    sweep = [*TRAIN, "-m", "seed=0,1"]
    in_turn = timed([*sweep, f"run_dir={folder}/in_turn"]).seconds
    joblib = timed([*sweep, f"run_dir={folder}/joblib", "hydra/launcher=joblib"]).seconds
    yield (
        "a sweep of two default runs, joblib against in sequence",
        f"{in_turn / joblib:.2f}x sooner",
    )


def lag(folder, run):
    def seconds(name, copies, *words, **options):
        def train(copy):
            command = [*TRAIN, f"run_dir={folder / name}{copy}", "total_steps=48000", *words]
            return timed(command, **options).seconds

        with ThreadPoolExecutor(copies) as pool:
            return max(pool.map(train, range(copies)))

    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    for title, copies, options in (
        ("two cores", 1, {}),
        ("one core", 1, one_core),
        ("two runs on two cores", 2, {}),
    ):
        times = [
            seconds(f"{title}{lag}", copies, f"agent.lag={lag}", **options) for lag in (True, False)
        ]
        yield (
            f"48,000 default steps with `agent.lag` against without, {title}",
            f"{times[0] / times[1]:.2f}x the time",
        )


def safety(folder, run):
    """What the guards and the checks on observations cost, each timed by itself."""

    def seconds(call):
        return min(timeit.repeat(call, number=2000, repeat=5)) / 2000

    for agent, task in (
        ("dqn", "lunarlander"),
        ("ppo", "lunarlander"),
        ("sac", "pendulum"),
        ("actor_critic", "cartpole"),
        ("reinforce", "cartpole"),
    ):
        config = resolve(compose({"agent": agent, "env": task, "device": "cpu", "workers": 1}))
        with assembled(config, None) as parts:
            parts.envs.start()
            loop, engine = interact(parts.agent, parts.envs), parts.engine
            collections.deque(itertools.islice(loop, 4096 // config.num_envs), 0)
            functions = [
                *engine._updates,
                *(f for i in engine._inferences for f in i.by_shape.values()),
            ]
            before, began = [f._calls for f in functions], time.perf_counter()
            collections.deque(itertools.islice(loop, 8192 // config.num_envs), 0)
            total = time.perf_counter() - began
            spent = sum(
                (f._calls - n) * seconds(f._unchanged)
                for f, n in zip(functions, before, strict=True)
            )
            yield f"guards' share of training, {agent} on {task}", f"{spent / total:.2%}"
    env = gym.make("LunarLander-v3", disable_env_checker=True)
    codec, observation = ObservationCodec(env.observation_space), env.reset(seed=0)[0]
    write = codec.writer(codec.empty(1))
    check = seconds(lambda: write(0, observation))
    step = seconds(lambda: env.step(0)[2] and env.reset())
    yield (
        "checking and copying an observation, as a share of a LunarLander step",
        f"{check / step:.2%}",
    )


def workers(folder, run):
    def speed(count):
        overrides = {
            "env.wrappers": ["wrappers:Slow"],
            "workers": count,
            "run_dir": folder / f"w{count}",
        }
        quick = {"total_steps": 4000, "eval_every": 0, "final_eval_episodes": 0, "progress": False}
        return drl.train("dqn", "cartpole", overrides=overrides, **quick).summary[
            "steps_per_second"
        ]

    yield "two workers against one, at 1 ms a step", f"{speed(2) / speed(1):.2f}x"


def envpool(folder, run):
    def speed(name, pooled):
        words = ["agent=ppo", "env=acrobot", f"env.envpool={pooled}", f"run_dir={folder / name}"]
        timed([*TRAIN, *words, "device=cpu"])
        return json.loads((folder / name / "summary.json").read_text())["steps_per_second"]

    turns = [[speed(f"pool{p}{turn}", p) for p in (False, True)] for turn in range(3)]
    python, pool = np.median(turns, 0)
    yield (
        "PPO on Acrobot, EnvPool's against Gymnasium's",
        f"{pool:,.0f} steps/s, {pool / python:.2f}x",
    )


def commands(folder, run):
    names = ("train", "evaluate", "play", "report", "export", "tune", "solve")
    yield "slowest `--help`", f"{max(timed([DRL, name, '--help']).seconds for name in names):.2f} s"
    for seed in range(200):
        config = (
            shutil.copytree(run, folder / "many" / str(seed), ignore=shutil.ignore_patterns("*.pt"))
            / "config.yaml"
        )
        text = config.read_text().replace("seed: 0", f"seed: {seed}")
        config.write_text(text.replace("tau: 0.03", f"tau: 0.0{1 + seed % 5}"))
    for title, words in {
        "`drl report` of 200 default runs": [
            "report",
            f"runs={folder}/many",
            f"out={folder}/report",
        ],
        "`drl evaluate`, 100 episodes": ["evaluate", f"run={run}"],
        "`drl export` to ONNX": ["export", f"run={run}"],
        "`drl play`, one landing as a GIF": ["play", f"run={run}", f"out={folder}/a.gif"],
        "`drl solve env=taxi`": ["solve", "env=taxi"],
    }.items():
        yield title, f"{timed([DRL, *words]).seconds:.1f} s"


def policy(folder, run):
    loaded, observation = drl.load_policy(run), np.ones(8, "f")
    call = min(timeit.repeat(lambda: loaded(observation), number=2000)) / 2000
    began = time.perf_counter()
    speed = 160 * drl.evaluate(run, episodes=160).mean_length / (time.perf_counter() - began)
    their_call, their_speed = peer("predict")[1], peer("evaluate")[1]
    yield "`policy(observation)`", f"{call * 1e6:.1f} µs, {their_call / call:.1f}x SB3's `predict`"
    yield "evaluation, 16 envs", f"{speed:,.0f} steps/s, {speed / their_speed:.2f}x SB3's"


def resuming(folder, run):
    ours = timed([DRL, "train", f"resume={run}", "final_eval_episodes=0"]).seconds
    peer("save", folder, read_config(run)["agent"]["buffer_size"])
    theirs = peer("load", folder)[0]
    yield (
        "resuming a default run, whole process",
        f"{ours:.1f} s; SB3 loads as much in {theirs:.1f} s",
    )


def reinforce(folder, run):
    settings = {
        "total_steps": 100_000,
        "eval_every": 0,
        "final_eval_episodes": 0,
        "progress": False,
    }
    summary = drl.train(
        "reinforce", "lunarlander", run_dir=folder / "reinforce", **settings
    ).summary
    speed = summary["steps_per_second"]
    yield (
        "REINFORCE on LunarLander's uneven episodes",
        f"{speed:,.0f} steps/s, {speed / peer('a2c')[1]:.2f}x SB3's A2C",
    )


if __name__ == "__main__":
    every = two_at_once, lag, safety, workers, envpool, commands, policy, resuming, reinforce
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    names = parser.parse_args().parts
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        default = drl.train(run_dir=f"{scratch}/default", progress=False, device="cpu")
        rows = [["`drl.train()`, the default run", f"{default.summary['wall_seconds']:.1f} s"]]
        rows += [row for name in names for row in parts[name](Path(scratch), default.dir)]
    print_table(["measured", "result"], rows)
