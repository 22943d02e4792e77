"""Errors that are reported as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class DrlError(Exception):
    """A problem that the message alone explains."""


class ConfigError(DrlError):
    """A setting is unknown or impossible. Raised before anything is written."""


class RunError(DrlError):
    """A run cannot be opened or cannot go on."""


class BrokenEnv(ValueError):
    """What an env gave is not what Gymnasium or its own spaces promise."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which saved a checkpoint first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Interrupted, (str(self), self.signal_number)


def unknown(
    kind: str, name: str, choices: Iterable[str], elsewhere: Iterable[str] = ()
) -> ConfigError:
    """`elsewhere` are dotted keys, one of which may be this one in its right place."""
    choices, last = sorted(choices), name.lower().rpartition(".")[2]
    close = [key for key in elsewhere if key.rpartition(".")[2] == last]
    close += difflib.get_close_matches(name.lower(), choices, n=1)
    ends = {key.rpartition(".")[2]: key for key in elsewhere}
    close += [ends[end] for end in difflib.get_close_matches(last, ends, n=1, cutoff=0.8)]
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return ConfigError(f"Unknown {kind} '{name}'.{hint} Choices: {', '.join(choices)}")
