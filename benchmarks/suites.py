"""The standard benchmarks, and the defaults with no tuned file. A target is for the seeds' mean.

python benchmarks suites [part ...] [--only agent/env ...]

PPO's MuJoCo runs take both cores, one at a time. Other runs go two at once. SB3 has its default
settings and the machine to itself, and its time is extrapolated from a stretch after warm-up.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, median

import yaml
from common import FIRST_SEED, HERE, peers_python, print_machine, print_table, rounded, timed, train

MUJOCO = ("hopper", "halfcheetah", "walker2d", "ant")
# RL Baselines3 Zoo's benchmark.md (Raffin, 2020): its tuned score, and the steps behind it.
ZOO = {
    "dqn/cartpole": (500, 50_000),
    "dqn/acrobot": (-76.6, 100_000),
    "dqn/mountaincar": (-100.8, 120_000),
    "dqn/lunarlander": (154.4, 100_000),
    "ppo/cartpole": (500, 100_000),
    "ppo/acrobot": (-73.5, 1_000_000),
    "ppo/mountaincar": (-110.4, 1_000_000),
    "ppo/mountaincar_continuous": (88.3, 20_000),
    "ppo/pendulum": (-172.2, 100_000),
    "ppo/lunarlander": (242.1, 1_000_000),
    "ppo/lunarlander_continuous": (270.9, 1_000_000),
    "sac/mountaincar_continuous": (94.7, 50_000),
    "sac/pendulum": (-157.0, 20_000),
    "sac/lunarlander_continuous": (260.4, 500_000),
}


def untuned(pair):
    """Within a tenth of its score, in at most its steps."""
    score, steps = ZOO[pair]
    most = 150_000 if pair.startswith("sac") else 500_000
    return f"{pair} tuned=null total_steps={min(steps, most)}", round(score - abs(score) / 10, 1)


def scaled(pair, target, steps):
    for rewards, observations in ((1000, 0.001), (0.001, 1000)):
        kwargs = f"{{rewards:{rewards},observations:{observations}}}"
        wrappers = f"env.wrappers=[{{target:wrappers:Scaled,kwargs:{kwargs}}}]"
        yield f"{pair} tuned=null total_steps={steps} {wrappers}", target


PARTS = {
    "sac": zip([f"sac/{env}" for env in MUJOCO], (2700, 8000, 3000, 2300), strict=True),
    "ppo": zip([f"ppo/{env}" for env in MUJOCO], (2600, 5000, 3500, 3000), strict=True),
    "td3": [("td3/halfcheetah", 5000)],
    "minatar": [("dqn/minatar", 15), ("ppo/minatar", 25)],
    "sparse": [
        ("ppo/minigrid", 0.95),
        ("dqn/bit_flip", 0.9),
        ("dqn/bit_flip agent.hindsight=false", 0),
    ],
    "untuned": map(untuned, ZOO),
    "scales": [
        *scaled("dqn/cartpole", 450, 50_000),
        *scaled("ppo/cartpole", 450, 100_000),
        *scaled("sac/pendulum", -172.7, 20_000),
    ],
    "pong": [
        ("dqn/pong final_eval_episodes=30", 18),
        ("dqn/pong final_eval_episodes=30 env.id=PongNoFrameskip-v4 total_steps=800000", 18),
    ],
}


def peer_speed(pair):
    """In steps a second, with its best number of threads."""
    agent, env = pair.split("/")
    name = yaml.safe_load((HERE.parent / "configs" / "env" / f"{env}.yaml").read_text())["id"]
    command = [peers_python(), HERE / "peer_tasks.py", "defaults", agent, name]
    return float(timed(command).output.split()[-1])


def measure(part, options, folder):
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if part == "pong" else options.seeds))
    tasks = [task for task in PARTS[part] if not options.only or task[0].split()[0] in options.only]
    is_timed = part in ("sac", "ppo") and not options.no_peer
    speeds = {task: peer_speed(task) for task, _ in tasks if is_timed}
    with ThreadPoolExecutor(1 if part == "ppo" else options.jobs) as pool:
        jobs = [[pool.submit(train, task, seed, folder) for seed in seeds] for task, _ in tasks]
        for (task, target), futures in zip(tasks, jobs, strict=True):
            runs = [future.result() for future in futures]
            scores, digits = [run["score"] for run in runs], 2 if abs(target) < 1 else 1
            steps, seconds = (median(run[key] for run in runs) for key in ("steps", "seconds"))
            theirs = steps / speeds[task] if is_timed else 0
            cells = rounded([fmean(scores)], digits), rounded(scores, digits), f"{steps:,.0f}"
            beside = f"{theirs:.0f} (1/{theirs / seconds:.1f})" if theirs else "-"
            yield [task, target, *cells, f"{seconds:.0f}", beside]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", help="rows, as agent/env")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print_machine()
    header = ["run", "target", "mean", "by seed", "steps", "seconds", "SB3's seconds"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            header, (row for part in options.parts for row in measure(part, options, folder))
        )


if __name__ == "__main__":
    main()
