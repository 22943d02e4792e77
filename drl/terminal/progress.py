"""Progress in the terminal: a bar, or a plain line now and then when output is redirected."""

import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 5.0


def notify(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class Progress:
    def __init__(self, start: int, total: int, shown: bool) -> None:
        self._start, self._total, self._shown = start, total, shown
        self._began = time.monotonic()
        self._next_line = self._began + _SECONDS_BETWEEN_LINES
        self._bar = tqdm(
            total=total,
            initial=min(start, total),
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            smoothing=0.05,
            disable=not (shown and sys.stderr.isatty()),
        )

    def show(self, steps: int, recent_return: float | None, final: bool = False) -> None:
        score = "return -" if recent_return is None else f"return {recent_return:.1f}"
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.set_postfix_str(score, refresh=False)
            self._bar.update(min(steps, self._total) - self._bar.n)
        elif self._shown and steps > self._start and (final or now >= self._next_line):
            self._next_line = now + _SECONDS_BETWEEN_LINES
            speed = (steps - self._start) / max(now - self._began, 1e-9)
            left = tqdm.format_interval(0 if final else max(0, self._total - steps) / speed)
            notify(f"step {steps:,}/{self._total:,}  {score}  {speed:,.0f} steps/s  {left} left")

    def close(self) -> None:
        self._bar.close()
