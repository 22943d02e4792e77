"""What the benchmarks share: timed processes, the peers' environment, and tables."""

import itertools
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TRAIN = [sys.executable, HERE.parent / "scripts" / "train.py"]
FIRST_SEED = int(os.environ.get("FIRST_SEED", "4000"))
"""Reported figures start at 4,000. Tune with a smaller one."""


@dataclass
class Timed:
    seconds: float
    peak_mb: float
    output: str


def timed(command, **options):
    """A whole process. Its peak memory includes that of any child it waited for."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{command} failed:\n{output}")
    return Timed(seconds, usage.ru_maxrss / 1024, output)


def train(task, seed, folder):
    """`task` is agent/env, then any settings. Returns the summary, with the whole process's
    `seconds` and a `score` on fresh episodes: the success rate if there is one, else the return."""
    pair, *settings = task.split()
    agent, env = pair.split("/")
    with tempfile.TemporaryDirectory(dir=folder) as run:
        usual = [f"agent={agent}", f"env={env}", f"seed={seed}", "device=cpu", f"run_dir={run}"]
        episodes = 30 if env in ("hopper", "halfcheetah", "walker2d", "ant") else 100
        result = timed([*TRAIN, *usual, f"final_eval_episodes={episodes}", *settings], cwd=HERE)
        summary = json.loads(Path(run, "summary.json").read_text())
    score = summary.get("eval_success_rate", summary["eval_return_mean"])
    print(task, seed, round(score, 2), f"{result.seconds:.0f} s", file=sys.stderr, flush=True)
    return summary | {"score": score, "seconds": result.seconds}


def peers_python():
    """The peers live in an environment of their own. PEERS_PYTHON names an existing one."""
    if given := os.environ.get("PEERS_PYTHON"):
        return given
    folder, wanted = HERE.parent / ".venv-peers", HERE / "peers.txt"
    python, done = folder / "bin" / "python", folder / "peers.txt"
    if not done.exists() or done.read_text() != wanted.read_text():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        done.write_text(wanted.read_text())
    return python


def words(settings):
    return [f"{key}={'null' if value is None else value}" for key, value in settings.items()]


def print_table(header, rows):
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_machine():
    cpu = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    name = cpu[0].split(": ")[1] if cpu else platform.machine()
    print(f"{name}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")


def rounded(values, digits=0):
    return ", ".join(f"{value:.{digits}f}" for value in values)
