"""What can be measured: python benchmarks. To run one: python benchmarks <name> [--help]"""

import runpy
import sys
from pathlib import Path

# Each with its minutes on two recent x86 cores.
BENCHMARKS = {
    "lunarlander": (20, "the default DQN and PPO runs, as whole processes beside SB3's"),
    "results": (30, "what each tuned config learns, on five seeds"),
    "suites": (120, "MuJoCo, MinAtar, MiniGrid, bit flipping, Pong, and the untuned defaults"),
    "engine": (25, "steps a second on identical work, beside SB3 and SBX"),
    "everyday": (10, "workers, sweeps, the commands, calling a policy"),
    "reliability": (10, "kills, the cost of checkpoints, a long run"),
    "course": (15, "the course's claims, on ten seeds"),
    "cuda": (3, "the default run on a GPU and on the CPU"),
}

name = sys.argv[1] if len(sys.argv) > 1 else "--help"
if name not in BENCHMARKS:
    print(__doc__, end="\n\n")
    for each, (minutes, text) in BENCHMARKS.items():
        print(f"  {each:<12}{minutes:>4} min  {text}")
    sys.exit(None if name in ("-h", "--help") else f"\nThere is no benchmark '{name}'.")
del sys.argv[0]
runpy.run_path(str(Path(__file__).with_name(f"{name}.py")), run_name="__main__")
