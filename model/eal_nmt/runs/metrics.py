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
        self._events = path.parent / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        rows = [row for row in read_metrics(path) if row["update"] <= update]
        write_whole(path, as_bytes(map(json.dumps, rows)))
        self._write_event(file_version="brain.Event:2")
        # This tells TensorBoard to forget what an earlier start logged from here on.
        self._write_event(step=update + 1, session_log={"status": "START"})

    def append(self, row: dict[str, float]) -> None:
        finite = {k: v if math.isfinite(v) else None for k, v in row.items()}  # JSON has no NaN
        with appending(self._path) as file:
            file.write(as_bytes([json.dumps(finite)]))
        values = [{"tag": k, "simple_value": v} for k, v in row.items() if k != "update"]
        self._write_event(step=row["update"], summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        """Write at once. SummaryWriter's thread would meet a full disk with a traceback."""
        if importlib.util.find_spec("tensorboard"):
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.record_writer import RecordWriter

            self._events.parent.mkdir(exist_ok=True)
            with appending(self._events) as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
