"""The `drl` command."""

import os
import sys
from collections.abc import Sequence

from drl import __version__
from drl.cli.commands import COMMANDS
from drl.cli.help import OVERVIEW
from drl.errors import ConfigError, DrlError, Interrupted, unknown
from drl.garbage import collect_rarely


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for bad settings, 1 for a failed run, 128 + a signal's number."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in ("-h", "--help", "--version"):
            print(__version__ if name == "--version" else OVERVIEW)
            return 0
        if name.lower() not in COMMANDS:
            raise unknown("command", name, COMMANDS)
        return COMMANDS[name.lower()](rest)
    except DrlError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except BrokenPipeError:  # As in `drl solve env=taxi | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def run_process(arguments: Sequence[str] | None = None) -> None:
    """`main`, for a process that does nothing else."""
    collect_rarely()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.exit(main(arguments))
