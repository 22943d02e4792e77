"""Steps per second on identical work, beside Stable-Baselines3 and SBX.

python benchmarks/engine.py [workload ...] [--untuned] [--device cuda]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from statistics import median

from common import HERE, peers_python, print_machine, print_table
from floor import floor_speed
from workloads import MAIN, UNTUNED, WORKLOADS


def measure(name, options):
    """For each library, the laps at its best thread count. The first lap holds the set-up."""
    work = WORKLOADS[name]
    peers = [library for library in work.libraries if options.device == "cpu" or library == "sb3"]
    processes, laps = {}, {}
    with contextlib.ExitStack() as stack:
        cold = {**os.environ, "DRL_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        for library in ["drl", *peers]:
            python = sys.executable if library == "drl" else peers_python()
            for threads in options.threads:
                command = [
                    python,
                    HERE / "contender.py",
                    library,
                    name,
                    str(threads),
                    options.device,
                ]
                process = subprocess.Popen(command, env=None if options.warm else cold, **pipes)
                processes[library, threads] = stack.enter_context(process)
            for key in [(library, threads) for threads in options.threads]:
                laps[key] = [json.loads(processes[key].stdout.readline())]
        for _ in range(options.repeats):
            for key, process in processes.items():
                process.stdin.write("\n")
                laps[key].append(json.loads(process.stdout.readline()))
        for process in processes.values():
            process.communicate()
    counts = {lap["updates"] for each in laps.values() for lap in each[1:]}
    assert len(counts) == 1, f"the libraries did different numbers of updates: {laps}"
    best = {}
    for (library, threads), (first, *rest) in laps.items():
        seconds = median(lap["seconds"] for lap in rest)
        if library not in best or work.segment / seconds > best[library]["speed"]:
            best[library] = {"speed": work.segment / seconds, "threads": threads, **rest[-1]}
            best[library]["set_up"] = max(0, first["seconds"] - seconds)
    return best, counts.pop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--untuned", action="store_true", help="the rows that nobody tuned for")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--warm", action="store_true", help="use the compile cache")
    options = parser.parse_args()
    print_machine()
    speeds, costs = [], []
    for name in options.names or (UNTUNED if options.untuned else MAIN):
        work, (best, updates) = WORKLOADS[name], measure(name, options)
        results = [best.get(library) for library in ("drl", "sb3", "sbx")]
        ratio = results[0]["speed"] / max(peer["speed"] for peer in results[1:] if peer)
        has_floor = name in MAIN and not work.run and options.device == "cpu"
        floor = (
            f"{floor_speed(work, updates / work.segment, options.threads):,.0f}"
            if has_floor
            else "-"
        )
        cells = [f"{r['speed']:,.0f} ({r['threads']})" if r else "-" for r in results]
        speeds.append([work.title, *cells, f"{ratio:.2f}x", floor])
        costs.append(
            [
                work.title,
                *(f"{r['set_up']:.1f} s, {r['peak_mb']:.0f} MB" if r else "-" for r in results),
            ]
        )
        print(*speeds[-1], sep="  ", file=sys.stderr)
    print_table(["steps/s (threads)", "drl", "SB3", "SBX", "against the faster", "floor"], speeds)
    print_table(["set-up, peak memory", "drl", "SB3", "SBX"], costs)


if __name__ == "__main__":
    main()
