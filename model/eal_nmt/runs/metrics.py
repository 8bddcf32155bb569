"""`metrics.jsonl`, mirrored to TensorBoard when that is installed."""

import importlib.util
import json
import math
import time
from pathlib import Path
from typing import Any

from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import appending, write_whole


def read_metrics(path: Path) -> list[dict[str, Any]]:
    # What follows the last newline is a row that a kill or a full disk left unfinished.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
        return sorted(rows, key=lambda row: int(row["update"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} has a line that is no row. Delete that line.") from error


class Metrics:
    """Appends rows. Rows after `update`, which a resumed run will write again, are dropped."""

    def __init__(self, path: Path, update: int) -> None:
        self._path = path
        rows = [row for row in read_metrics(path) if row["update"] <= update]
        write_whole(self._path, as_bytes(map(json.dumps, rows)))
        self.last: dict[str, Any] = rows[-1] if rows else {}
        installed = importlib.util.find_spec("tensorboard")
        self._board = _Board(path.parent / "tensorboard", update + 1) if installed else None

    def append(self, row: dict[str, float]) -> None:
        self.last = {k: v if math.isfinite(v) else None for k, v in row.items()}  # JSON has no NaN
        with appending(self._path) as file:
            file.write(as_bytes([json.dumps(self.last)]))
        if self._board is not None:
            values = [{"tag": k, "simple_value": v} for k, v in row.items() if k != "update"]
            self._board.write(step=row["update"], summary={"value": values})


class _Board:
    """Writes events at once. SummaryWriter's thread would meet a full disk with a traceback."""

    def __init__(self, folder: Path, first_update: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self.write(file_version="brain.Event:2")
        # This tells TensorBoard to forget what an earlier start logged from here on.
        self.write(step=first_update, session_log={"status": "START"})

    def write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with appending(self._path) as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
