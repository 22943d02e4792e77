"""One library on one workload.

`contender.py <drl|sb3|sbx> <workload> <threads> <device> [workers]`.

It trains for one segment, prints a line of JSON, and waits for a line before the next. That lets
`engine.py` alternate the libraries without paying for imports and compilation again.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from workloads import WORKLOADS, make_env


def kilobytes(pid, file, *keys):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(keys))


def peak_mb():
    """This process's peak, plus what its workers do not share with it."""
    workers = multiprocessing.active_children()
    private = sum(kilobytes(worker.pid, "smaps_rollup", "Private_") for worker in workers)
    return (kilobytes("self", "status", "VmHWM") + private) / 1024


class Stopwatch:
    def __init__(self):
        self.began, self.updates = time.perf_counter(), 0

    def lap(self, updates):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.began
        lap = {"seconds": seconds, "updates": updates - self.updates, "peak_mb": peak_mb()}
        print(json.dumps(lap), flush=True)
        more = sys.stdin.readline()
        self.began, self.updates = time.perf_counter(), updates
        return bool(more)


def run_peer(library, work, device, workers, watch):
    from peer import make_model

    model = make_model(
        library, work.algorithm, work.env, work.num_envs, work.peer, device, workers=workers
    )
    # PPO counts epochs.
    per_count = model.n_steps * work.num_envs // model.batch_size if work.algorithm == "ppo" else 1
    model.learn(work.filling + work.segment)
    while watch.lap(model._n_updates * per_count):
        model.learn(work.segment, reset_num_timesteps=False)
    model.env.close()


def run_ours(work, threads, device, workers, watch):
    import drl
    from drl.engine import Engine

    calls, speed_up = [0], Engine.update

    def counted(*arguments):
        update = speed_up(*arguments)

        def count_and_update(*values):
            calls[0] += 1
            return update(*values)

        return count_and_update

    def after_segment(report):
        due = report.steps > work.filling and report.steps % work.segment == 0
        return due and not watch.lap(calls[0])

    Engine.update = counted
    with tempfile.TemporaryDirectory() as folder:
        drl.train(
            env=lambda: make_env(work.env),
            overrides=work.settings | work.run,
            callback=after_segment,
            num_envs=work.num_envs,
            total_steps=10**9,
            log_every=min(1024, work.segment),
            eval_every=0,
            final_eval_episodes=0,
            checkpoint_every=0,
            progress=False,
            threads=threads,
            workers=len(os.sched_getaffinity(0)) if workers else 1,
            device=device,
            run_dir=folder,
        )


if __name__ == "__main__":
    library, name, threads, device = sys.argv[1:5]
    workers = sys.argv[5:] == ["workers"]
    if library == "sbx" and not workers:  # JAX takes its thread count from the cores it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    import torch

    torch.set_num_threads(int(threads))
    if library == "drl":
        run_ours(WORKLOADS[name], int(threads), device, workers, Stopwatch())
    else:
        run_peer(library, WORKLOADS[name], device, workers, Stopwatch())
