"""The default LunarLander runs, as whole processes, beside SB3 with RL Zoo's settings.

python benchmarks lunarlander [--seeds 20] [--peer-seeds 1]
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

from common import FIRST_SEED, HERE, TRAIN, peers_python, print_machine, print_table, rounded, timed

import drl

ZOO_STEPS = {"dqn": 100_000, "ppo": 1_000_000}


def ours(agent, seed, folder):
    run_dir = folder / f"{agent}{seed}"
    result = timed(
        [
            *TRAIN,
            f"agent={agent}",
            "env=lunarlander",
            f"seed={seed}",
            "device=cpu",
            f"run_dir={run_dir}",
        ]
    )
    return result, drl.evaluate(run_dir, episodes=100).mean


def peer(agent, threads, seed, steps, folder):
    return timed(
        [peers_python(), HERE / "peer.py", agent, threads, seed, steps, folder / "peer.zip"]
    )


def best_threads(agent, folder):
    counts = sorted({1, 2, min(4, len(os.sched_getaffinity(0)))})
    return min(counts, key=lambda n: peer(agent, n, 0, ZOO_STEPS[agent] // 50, folder).seconds)


def row(title, runs, baseline):
    seconds, scores = median(run.seconds for run, _ in runs), [score for _, score in runs]
    peak = max(run.peak_mb for run, _ in runs)
    cells = f"{seconds:.1f}", f"1/{baseline / seconds:.1f}", f"{peak:.0f}", f"{median(scores):.0f}"
    return [title, *cells, rounded(scores)]


def compare(agent, seeds, peer_seeds, folder):
    peers_python()
    threads, name = best_threads(agent, folder), agent.upper()
    mine, theirs = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        mine.append(ours(agent, seed, folder))
        # The peer's runs fall between ours, so that a drift in the machine's speed affects both.
        if len(theirs) < peer_seeds and len(mine) >= seeds * (len(theirs) + 0.5) / peer_seeds:
            result = peer(agent, threads, seed, ZOO_STEPS[agent], folder)
            theirs.append((result, float(peer(agent, "score", seed, 0, folder).output.split()[-1])))
    baseline = median(run.seconds for run, _ in theirs)
    return [
        row(f"SB3 {name}, {threads} thread(s)", theirs, baseline),
        row(f"drl {name}", mine, baseline),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["dqn", "ppo"], choices=list(ZOO_STEPS))
    parser.add_argument("--seeds", type=int, default=20, help="of DQN; PPO gets half as many")
    parser.add_argument("--peer-seeds", type=int, default=1)
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for agent in options.agents:
            seeds = options.seeds if agent == "dqn" else max(1, options.seeds // 2)
            header = ["run", "seconds", "of SB3's", "peak MB", "median return", "return by seed"]
            print_table(header, compare(agent, seeds, options.peer_seeds, Path(folder)))


if __name__ == "__main__":
    main()
