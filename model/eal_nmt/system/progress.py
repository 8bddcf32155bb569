"""Messages and progress on stderr: a bar on a terminal, plain lines anywhere else."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 15.0
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_muted, _prefix = False, ""


def mute(muted: bool) -> None:
    """Silence this process, as on every rank but the first."""
    global _muted
    _muted = muted


def share_terminal(prefix: str) -> None:
    """Prefix this process's lines and draw no bar, since others write to the same place."""
    global _prefix
    _prefix = prefix


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal or break a line."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    if not _muted:
        print(f"{printable(_prefix + text)}\n", end="", file=sys.stderr, flush=True)


def excerpt(text: str, most: int = 70) -> str:
    return f"«{text if len(text) <= most else text[: most - 1] + '…'}»"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def name_lines(numbers: Sequence[int], most: int | None = 10) -> str:
    """Return `line 2`, `lines 2 and 4` or `lines 2, 4, ... and 30 more`."""
    names = [str(number) for number in numbers[:most]]
    if len(numbers) > len(names):
        names.append(f"{len(numbers) - len(names):,} more")
    return (
        f"line {names[0]}" if len(names) == 1 else f"lines {', '.join(names[:-1])} and {names[-1]}"
    )


class Progress:
    """Shows how far a job is, its speed and the time left. Use it as a context manager."""

    def __init__(
        self,
        label: str,
        total: int | None,
        done: int = 0,
        bar: bool = True,
        cost: Callable[[int], float] = float,
    ) -> None:
        """Without a `bar` there are only plain lines, which do not draw over what is typed.

        `cost` gives the work of the first so many steps, where they are not all alike.
        """
        self._with_bar, self._cost = bar, cost
        self.label, self.total, self.done = printable(label), total, done
        self.note = ""
        self._done_at_start, self._tokens = done, 0
        self._started = self._last_shown = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._with_bar and sys.stderr.isatty() and not (_muted or _prefix):
            from rich import console, table  # only now, since they are slow to import
            from rich import progress as bars

            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(bar_width=None),
                bars.TextColumn(
                    "{task.fields[status]}", markup=False, table_column=table.Column(no_wrap=True)
                ),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
                refresh_per_second=2,
            )
            self._task = self._bar.add_task(
                self.label, total=self.total, completed=self.done, status=""
            )
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, steps: int = 1, tokens: int = 0) -> None:
        self.done += steps
        self._tokens += tokens
        now = time.monotonic()
        if self._bar is not None:
            if now - self._last_shown >= 0.1 or self.done == self.total:
                self._last_shown = now
                self._bar.update(self._task, completed=self.done, status=self._status(now))
        elif now - self._last_shown >= SECONDS_BETWEEN_LINES:
            self._last_shown = now
            say(f"{self.label} {self._status(now)}")

    def _status(self, now: float) -> str:
        seconds = max(now - self._started, 1e-9)
        parts = [f"{self.done:,}" + (f"/{self.total:,}" if self.total else ""), self.note]
        if self._tokens:
            parts.append(f"{self._tokens / seconds:,.0f} tokens/s")
        if self.total and self.done > self._done_at_start:
            start, done, total = map(self._cost, (self._done_at_start, self.done, self.total))
            left = seconds * (total - done) / (done - start)
            parts.append(f"{timedelta(seconds=round(left))} left")
        return "  ".join(part for part in parts if part)


def tracked(steps: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    """Yield the steps, and show their progress."""
    with Progress(label, total) as progress:
        for step in steps:
            yield step
            progress.advance()
