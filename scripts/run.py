"""Set up an environment at the tested versions if there is none yet, then run one task in it.

    python scripts/run.py train [key=value ...]
    python scripts/run.py test [pytest's arguments]
    python scripts/run.py lint

It needs only Python. The environment is `.venv`, or the folder that DRL_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = Path(os.environ.get("DRL_VENV", ROOT / ".venv")).absolute()
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))

# The extra that each task needs, and its commands.
TASKS = {
    "train": ("", [[str(ROOT / "scripts" / "train.py")]]),
    "test": ("[test]", [["-m", "pytest", "-n", "2"]]),
    "lint": (
        "[test,lint]",
        [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]],
    ),
}


def install(extra: str) -> None:
    pins = ROOT / "constraints.txt"
    wanted = b"".join([bytes(ROOT), pins.read_bytes(), (ROOT / "pyproject.toml").read_bytes()])
    done = VENV / f"installed{extra}"
    if done.exists() and done.read_bytes() == wanted:
        return
    print(f"Installing into {VENV}. This happens once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    subprocess.run(
        [PYTHON, "-m", "pip", "install", "-c", pins, "-e", f".{extra}"], cwd=ROOT, check=True
    )
    done.write_bytes(wanted)


def main() -> None:
    task, *arguments = sys.argv[1:] or [""]
    if task not in TASKS:
        sys.exit(__doc__)
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit(f"drl needs Python 3.11 to 3.13, and this is {sys.version.split()[0]}.")
    extra, commands = TASKS[task]
    try:
        install(extra)
        if task == "train" and os.name == "posix":  # So that signals reach the run itself.
            os.execv(PYTHON, [PYTHON, *commands[0], *arguments])
        for command in commands:
            subprocess.run(
                [PYTHON, *command, *arguments], cwd=None if task == "train" else ROOT, check=True
            )
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
