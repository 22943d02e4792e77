"""The default LunarLander run on this machine's GPU and on its CPU: python benchmarks cuda"""

import json
import tempfile
from pathlib import Path
from statistics import median

import torch
from common import FIRST_SEED, TRAIN, print_machine, print_table, rounded, timed


def run(device, seed, *more):
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            f"device={device}",
            f"seed={seed}",
            f"run_dir={folder}",
            "final_eval_episodes=100",
        ]
        seconds = timed([*TRAIN, *settings, *more]).seconds
        summary = json.loads(Path(folder, "summary.json").read_text())
    return seconds, summary["wall_seconds"], summary["eval_return_mean"]


if __name__ == "__main__":
    print_machine()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    results = {"cpu": [], "cuda": []}
    for device in results:
        run(device, 0, "total_steps=16")  # Warms the disk's cache.
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        for device, runs in results.items():
            runs.append(run(device, seed))
    rows = []
    for device, runs in results.items():
        process, training, scores = zip(*runs, strict=True)
        rows.append([device, f"{median(process):.1f}", f"{median(training):.1f}", rounded(scores)])
    print_table(["device", "whole process, s", "after start-up, s", "return by seed"], rows)
