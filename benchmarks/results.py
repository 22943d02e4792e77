"""What the tuned configs learn: each saved policy's mean return over 100 fresh episodes.

python benchmarks results [--jobs 2] [agent/env ...]

Where an env reports success, that is the score.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from common import FIRST_SEED, print_machine, print_table, rounded, train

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
    "ppo/cartpole_no_velocity agent.memory=gru total_steps=100000": 475,
    "ppo/cartpole_no_velocity agent.memory=lstm total_steps=100000": 475,
    "dqn/cartpole_no_velocity agent.memory=gru total_steps=300000": 450,
    "ppo/recall agent.memory=gru total_steps=100000": 0.95,
    "actor_critic/recall agent.memory=gru total_steps=100000": 0.95,
    "dqn/recall agent.memory=gru total_steps=100000": 0.95,
    "ppo/connect_four total_steps=300000": 0.9,
    "dqn/connect_four total_steps=300000": 0.9,
    "ppo/acrobot env.envpool=true": -90,
}


def measure(tasks, options, folder):
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [[pool.submit(train, f"{x} workers=1", s, folder) for s in seeds] for x in tasks]
        for task, futures in zip(tasks, jobs, strict=True):
            runs, target = [future.result() for future in futures], TARGETS[task]
            scores = [run["score"] for run in runs]
            met = f"{sum(score >= target for score in scores)} of {len(scores)}"
            steps, seconds = (median(run[key] for run in runs) for key in ("steps", "seconds"))
            shown = rounded(scores, 1 if abs(target) > 1 else 2)
            yield [task, target, met, shown, f"{steps:,.0f}", f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    tasks = [task for task in TARGETS if not options.pairs or task.split()[0] in options.pairs]
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        header = ["run", "target", "met", "by seed", "steps", "seconds"]
        print_table(header, measure(tasks, options, folder))


if __name__ == "__main__":
    main()
