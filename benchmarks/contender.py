"""One library on one workload: `contender.py <drl|sb3|sbx> <workload> <threads> <device>`.

It trains for one segment, prints a line of JSON, and waits for a line before the next. That lets
`engine.py` alternate the libraries without paying for imports and compilation again.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from workloads import WORKLOADS, make_env


class Stopwatch:
    def __init__(self):
        self.began, self.updates = time.perf_counter(), 0

    def lap(self, updates):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.began
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        print(
            json.dumps({"seconds": seconds, "updates": updates - self.updates, "peak_mb": peak}),
            flush=True,
        )
        more = sys.stdin.readline()
        self.began, self.updates = time.perf_counter(), updates
        return bool(more)


def run_peer(library, work, device, watch):
    from peer import make_model

    model = make_model(library, work.algorithm, work.env, work.num_envs, work.peer, device)
    # PPO counts epochs.
    per_count = model.n_steps * work.num_envs // model.batch_size if work.algorithm == "ppo" else 1
    while True:
        model.learn(work.segment, reset_num_timesteps=False)
        if not watch.lap(model._n_updates * per_count):
            return


def run_ours(work, threads, device, watch):
    import drl
    from drl.engine import Engine

    calls, speed_up = [0], Engine.update

    def counted(*arguments):
        update = speed_up(*arguments)

        def count_and_update(*values):
            calls[0] += 1
            return update(*values)

        return count_and_update

    Engine.update = counted
    with tempfile.TemporaryDirectory() as folder:
        drl.train(
            work.algorithm,
            lambda: make_env(work.env),
            overrides={
                f"agent.{key}": value
                for key, value in {"normalize_observations": False, **work.ours}.items()
            },
            callback=lambda report: report.steps % work.segment == 0 and not watch.lap(calls[0]),
            **{
                "num_envs": work.num_envs,
                "total_steps": 10**9,
                "log_every": min(1024, work.segment),
            },
            **{"eval_every": 0, "final_eval_episodes": 0, "checkpoint_every": 0, "progress": False},
            **{"threads": threads, "device": device, "run_dir": folder, **work.run},
        )


if __name__ == "__main__":
    library, name, threads, device = sys.argv[1:]
    # JAX takes its thread count from the cores that it may use.
    os.sched_setaffinity(
        0, sorted(os.sched_getaffinity(0))[: int(threads) if library == "sbx" else None]
    )
    import torch

    torch.set_num_threads(int(threads))
    if library == "drl":
        run_ours(WORKLOADS[name], int(threads), device, Stopwatch())
    else:
        run_peer(library, WORKLOADS[name], device, Stopwatch())
