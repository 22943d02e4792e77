"""Ctrl-C and SIGTERM end a run between two steps, where its state is whole and can be saved."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator

_SECONDS_OF_GRACE = 2.0  # Some launchers send one SIGTERM twice.


class StopNow(KeyboardInterrupt):
    pass


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.heeded = threading.Event()
        """Set once the run is on its way out."""
        self._immediate = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                numbers = [signal.SIGINT, signal.SIGTERM]
                if _is_warning_of_requeue(number := getattr(signal, "SIGUSR2", None)):
                    numbers.append(signal.Signals(number))  # type: ignore[arg-type]
                for number in numbers:
                    previous = signal.signal(number, self._handle)
                    stack.callback(signal.signal, number, previous or signal.SIG_DFL)
                stack.enter_context(self._watchdog())
            yield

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
        if number != signal.SIGTERM or not self.received:  # It must not hide a requeue.
            self.received = number
        if self._immediate:
            self._immediate = False
            raise StopNow

    @contextlib.contextmanager
    def _watchdog(self) -> Iterator[None]:
        """A second SIGTERM ends a hung run. A handler would not run while an env is stuck in C."""
        reader, writer = socket.socketpair()

        def watch() -> None:
            count = 0
            while count < 2 and (numbers := reader.recv(1)) not in (b"", b"\0"):
                count += numbers[0] == signal.SIGTERM
            if count == 2 and not self.heeded.wait(_SECONDS_OF_GRACE):
                os.write(2, b"The run did not respond, so it ends without a new checkpoint.\n")
                os._exit(128 + signal.SIGTERM)

        with reader, writer:
            writer.setblocking(False)
            previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            thread = threading.Thread(target=watch, daemon=True)
            thread.start()
            try:
                yield
            finally:
                signal.set_wakeup_fd(previous)
                self.heeded.set()
                writer.send(b"\0")
                thread.join()


def _is_warning_of_requeue(number: int | None) -> bool:
    handler = signal.getsignal(number) if number else None
    return getattr(handler, "__module__", "").startswith("submitit.")
