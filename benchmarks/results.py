"""What the tuned configs learn: each saved policy's mean return over 100 fresh episodes.

python benchmarks/results.py [--jobs 2] [agent/env ...]

A name from VARIANTS adds its settings, as in ppo/recall/gru. Where an env reports success, that is
the score.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from common import FIRST_SEED, TRAIN, print_machine, print_table, rounded, timed

TARGETS = {
    "dqn/cartpole": 475,
    "reinforce/cartpole": 475,
    "actor_critic/cartpole": 475,
    "ppo/cartpole": 475,
    "dqn/acrobot": -85,
    "actor_critic/acrobot": -90,
    "ppo/acrobot": -85,
    "dqn/mountaincar": -110,
    "reinforce/lunarlander": 200,
    "actor_critic/lunarlander": 200,
    "ppo/lunarlander": 260,
    "ppo/lunarlander_continuous": 250,
    "sac/lunarlander_continuous": 250,
    "ppo/pendulum": -200,
    "sac/pendulum": -170,
    "ppo/bipedalwalker": 280,
    "ppo/cartpole_no_velocity/gru": 475,
    "ppo/cartpole_no_velocity/lstm": 475,
    "dqn/cartpole_no_velocity/gru/long": 450,
    "ppo/recall/gru": 0.95,
    "actor_critic/recall/gru": 0.95,
    "dqn/recall/gru": 0.95,
    "ppo/connect_four/long": 0.9,
    "dqn/connect_four/long": 0.9,
    "ppo/acrobot/envpool": -90,
}
VARIANTS = {
    "gru": ["agent.memory=gru", "total_steps=100000"],
    "lstm": ["agent.memory=lstm", "total_steps=100000"],
    "long": ["total_steps=300000"],
    "envpool": ["env.envpool=true"],
}


def run(pair, seed, folder):
    agent, env, *variants = pair.split("/")
    run_dir = Path(folder, f"{pair}/{seed}".replace("/", "_"))
    settings = [f"agent={agent}", f"env={env}", f"seed={seed}", "final_eval_episodes=100"]
    settings += [word for variant in variants for word in VARIANTS[variant]]
    timed([*TRAIN, *settings, "device=cpu", "workers=1", f"run_dir={run_dir}"])
    summary = json.loads((run_dir / "summary.json").read_text())
    summary["score"] = summary.get("eval_success_rate", summary["eval_return_mean"])
    print(pair, seed, round(summary["score"], 2), file=sys.stderr)
    return summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(TARGETS))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    print_machine()
    rows = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        jobs = {pair: [pool.submit(run, pair, s, folder) for s in seeds] for pair in options.pairs}
        for pair, futures in jobs.items():
            summaries = [future.result() for future in futures]
            scores = [summary["score"] for summary in summaries]
            met = f"{sum(score >= TARGETS[pair] for score in scores)} of {len(scores)}"
            steps, seconds = (
                median(s[key] for s in summaries) for key in ("steps", "wall_seconds")
            )
            rows.append(
                [
                    *pair.split("/", 1),
                    TARGETS[pair],
                    met,
                    rounded(scores, 1 if abs(TARGETS[pair]) > 1 else 2),
                    f"{steps:,.0f}",
                    f"{seconds:.0f}",
                ]
            )
    print_table(
        ["agent", "env", "target", "met", "return by seed", "steps", "seconds"],
        rows,
    )


if __name__ == "__main__":
    main()
