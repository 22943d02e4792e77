"""Train an agent: python scripts/train.py agent=dqn env=lunarlander (see --help)."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # This checkout's code.
    from drl.cli.main import run_process

    run_process(["train", *sys.argv[1:]])
