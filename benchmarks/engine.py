"""Steps per second on identical work, beside Stable-Baselines3 and SBX.

python benchmarks engine [workload ...] [--untuned] [--device cuda]
"""

import argparse
import contextlib
import json
import subprocess
import sys
from statistics import median

from common import HERE, peers_python, print_machine, print_table
from floor import floor_speed
from workloads import MAIN, UNTUNED, WORKLOADS


def contenders(work, options):
    """Each library, with each way that it may use the cores."""
    peers = [library for library in work.libraries if options.device == "cpu" or library == "sb3"]
    ways = [(threads, "") for threads in options.threads] + [(1, "workers")] * work.may_use_workers
    return [(library, *way) for library in ["drl", *peers] for way in ways]


def run_laps(name, options):
    """Each contender's laps, taken in turns. The first lap holds the set-up."""
    processes, laps = {}, {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        for key in contenders(WORKLOADS[name], options):
            library, threads, workers = key
            python = sys.executable if library == "drl" else peers_python()
            command = [python, HERE / "contender.py", library, name, str(threads), options.device]
            processes[key] = stack.enter_context(subprocess.Popen([*command, workers], **pipes))
            laps[key] = [json.loads(processes[key].stdout.readline())]
        for _ in range(options.repeats):
            for key, process in processes.items():
                process.stdin.write("\n")
                laps[key].append(json.loads(process.stdout.readline()))
        for process in processes.values():
            process.communicate()
    return laps


def measure(name, options):
    """For each library, its fastest way; and the updates in a lap."""
    laps, best = run_laps(name, options), {}
    counts = {lap["updates"] for each in laps.values() for lap in each[1:]}
    assert len(counts) == 1, f"the libraries did different numbers of updates: {laps}"
    for (library, threads, workers), (first, *rest) in laps.items():
        seconds = median(lap["seconds"] for lap in rest)
        speed, way = WORKLOADS[name].segment / seconds, workers or threads
        print(f"{name}: {library} ({way}) {speed:,.0f} steps/s", file=sys.stderr)
        if library not in best or speed > best[library]["speed"]:
            set_up = max(0, first["seconds"] - seconds)
            best[library] = {"speed": speed, "way": way, "set_up": set_up, "laps": rest, **rest[-1]}
    return best, counts.pop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--untuned", action="store_true", help="the rows that nobody tuned for")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    print_machine()
    speeds, costs = [], []
    for name in options.names or (UNTUNED if options.untuned else MAIN):
        work, (best, updates) = WORKLOADS[name], measure(name, options)
        results = [best.get(library) for library in ("drl", "sb3", "sbx")]
        ours, rival = results[0], max(filter(None, results[1:]), key=lambda peer: peer["speed"])
        turns = zip(ours["laps"], rival["laps"], strict=True)
        ratios = [their["seconds"] / our["seconds"] for our, their in turns]
        ratio = f"{ours['speed'] / rival['speed']:.2f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        on_cpu = options.device == "cpu"
        floor = (
            f"{floor_speed(work, updates / work.segment, options.threads):,.0f}" if on_cpu else "-"
        )
        cells = [f"{r['speed']:,.0f} ({r['way']})" if r else "-" for r in results]
        speeds.append([work.title, *cells, ratio, floor])
        cells = [f"{r['set_up']:.1f} s, {r['peak_mb']:.0f} MB" if r else "-" for r in results]
        costs.append([work.title, *cells])
    print_table(["steps/s (threads)", "drl", "SB3", "SBX", "against the faster", "floor"], speeds)
    print_table(["set-up, peak memory", "drl", "SB3", "SBX"], costs)


if __name__ == "__main__":
    main()
