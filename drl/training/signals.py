"""Ctrl-C and SIGTERM end a run between two steps, where its state is whole and can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class StopNow(KeyboardInterrupt):
    pass


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._immediate = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def immediate(self) -> Iterator[None]:
        """Around work that changes no state, a signal raises `StopNow` at once."""
        self._immediate = True
        try:
            if self.received:
                raise StopNow
            yield
        finally:
            self._immediate = False

    def _handle(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait, even for a stuck env.
        self.received = number
        if self._immediate:
            self._immediate = False
            raise StopNow
