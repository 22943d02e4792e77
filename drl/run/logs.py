"""`episodes.csv` and TensorBoard events.

Both only grow, and a resume cuts them back to its checkpoint, so that each step appears once.
"""

import math
import os
import textwrap
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.plugins.hparams import summary_v2
from tensorboard.summary.writer.record_writer import RecordWriter

from drl.errors import RunError
from drl.run.files import atomic_write, reporting_write_errors

EVENTS = "events.out.tfevents.*.drl"
Sizes = dict[str, int]
_HEADER = b"step,return,length"


class _AppendOnly:
    """Unbuffered, so that a reader or a kill never finds anything held back."""

    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size = path, size
        if path.is_symlink():
            raise RunError(f"{path} is a link, and a run writes only within its own folder.")
        with reporting_write_errors(path):
            self._file = path.open("ab", buffering=0)
            if (found := path.stat().st_size) < size:
                self._file.close()
                raise RunError(f"{path} has {found} bytes, but the checkpoint expects {size}.")
            self._file.truncate(size)

    def write(self, data: bytes) -> None:
        try:
            while data:
                written = self._file.write(data)
                self.size, data = self.size + written, data[written:]
        except OSError:
            with reporting_write_errors(self.path):
                raise

    def sync(self) -> int:
        with reporting_write_errors(self.path):
            os.fsync(self._file.fileno())
        return self.size

    def close(self) -> None:
        self._file.close()


class Logs:
    def __init__(self, run: Path, sizes: Sizes | None, step: int) -> None:
        # A log that the user has deleted starts again, rather than blocking the resume.
        table = run / "episodes.csv"
        header, rows = _episode_rows(table) if sizes else (_HEADER, [])
        self._columns = header.decode().split(",")[3:]
        previous = max(run.glob(EVENTS), default=None)
        size = sizes["events"] if sizes and previous and previous.stat().st_size else 0
        events = run / EVENTS.replace("*", f"{time.time():.6f}")
        if previous:
            # A running TensorBoard reads the new name afresh, and drops what it has replaced.
            # Its Python loader moves on only if the old name can still be opened.
            with reporting_write_errors(events):
                previous.rename(events)
                previous.touch()
        self._events = _AppendOnly(events, size)
        kept = b"\n".join([header, *(row for at, row in rows if at <= step), b""])
        if not table.is_symlink() and not (table.exists() and table.read_bytes().startswith(kept)):
            with atomic_write(table) as file:
                file.write(kept)
        self._table = _AppendOnly(table, len(kept))
        self._records = RecordWriter(self._events)
        if not self._events.size:
            self._add_event(0, file_version="brain.Event:2")
            self._add_event(0, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def add_episodes(self, episodes: Iterable[tuple[int, float, int, Mapping[str, float]]]) -> None:
        text = ""
        for step, score, length, metrics in episodes:
            if new := [key for key in metrics if key not in self._columns]:
                self._table.write(text.encode())
                self._add_columns(new)
                text = ""
            values = [metrics.get(key, math.nan) for key in self._columns]
            cells = "".join(["," if math.isnan(value) else f",{value!r}" for value in values])
            text += f"{step},{score!r},{length}{cells}\n"
        self._table.write(text.encode())

    def _add_columns(self, names: list[str]) -> None:
        """An env shows its metrics only as episodes end, some of them rarely."""
        self._columns += names
        header, *rows = (path := self._table.path).read_bytes().splitlines()
        lines = [
            ",".join([header.decode(), *names]).encode(),
            *(r + b"," * len(names) for r in rows),
        ]
        self._table.close()
        with atomic_write(path) as file:
            size = file.write(b"\n".join([*lines, b""]))
        self._table = _AppendOnly(path, size)

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        summary = summary_pb2.Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        self._add_event(step, summary=summary)

    def add_text(self, step: int, tag: str, text: str) -> None:
        verbatim = textwrap.indent(text, "    ")  # Markdown leaves an indented block alone.
        tensor = tensor_pb2.TensorProto(dtype=types_pb2.DT_STRING, string_val=[verbatim.encode()])
        summary = summary_pb2.Summary()
        summary.value.add(tag=tag, tensor=tensor).metadata.plugin_data.plugin_name = "text"
        self._add_event(step, summary=summary)

    def add_image(self, step: int, tag: str, encoded: bytes) -> None:
        summary = summary_pb2.Summary()
        summary.value.add(tag=tag).image.encoded_image_string = encoded
        self._add_event(step, summary=summary)

    def add_hparams(self, settings: Mapping[str, object]) -> None:
        """The HParams tab shows these beside the last value of each curve."""
        shown = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in settings.items()
        }
        self._add_event(0, summary=summary_v2.hparams_pb(shown))

    def sync(self) -> Sizes:
        """Make sure the disk has all that a checkpoint is about to count on."""
        self._table.sync()
        return {"events": self._events.sync()}

    def close(self) -> None:
        self._table.close()
        self._events.close()

    def _add_event(self, step: int, **content: object) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=step, **content)
        self._records.write(event.SerializeToString())


def _episode_rows(table: Path) -> tuple[bytes, list[tuple[int, bytes]]]:
    """The header, and each row with its step. An editor may have changed the line ends."""
    data = table.read_bytes().removeprefix(b"\xef\xbb\xbf") if table.exists() else b""
    header, *lines = data.splitlines() or [_HEADER]
    header = _HEADER if _HEADER.startswith(header) else header
    if lines and not data.endswith(b"\n") and lines[-1].count(b",") < header.count(b","):
        lines.pop()  # Cut short by a kill.
    rows = [(line.partition(b",")[0], line) for line in lines if line.strip()]
    odd = [
        line for step, line in rows if not step.isdigit() or line.count(b",") != header.count(b",")
    ]
    if odd or not header.startswith(_HEADER):
        raise RunError(
            f"{table} was saved in another form, with the line {[*odd, header][0]!r}."
            " Put the original back, or move it away to start a new one."
        )
    return header, [(int(step), line) for step, line in rows]


def last_episode_step(run: Path) -> int:
    return max((step for step, _ in _episode_rows(run / "episodes.csv")[1]), default=0)


def read_scalars(run: Path, tags: Collection[str] = ("",)) -> dict[str, list[tuple[int, float]]]:
    """By tag, (step, value) pairs, for at least `tags` or by default for all.

    TensorBoard's own reader checks CRCs in Python, 30 times slower.
    """
    points, names = defaultdict(list), [tag.encode() for tag in tags]
    for path in run.glob(EVENTS):
        data, start = path.read_bytes(), 0
        # A record is its length (8 bytes), a CRC (4), the event, and a CRC (4).
        while (stop := start + 12 + int.from_bytes(data[start : start + 8], "little")) <= len(data):
            if any(map((record := data[start + 12 : stop]).__contains__, names)):
                event = event_pb2.Event.FromString(record)
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        points[value.tag].append((event.step, value.simple_value))
            start = stop + 4
    return dict(points)
