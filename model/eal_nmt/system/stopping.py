"""Turns SIGTERM and Ctrl-C into a request to save and stop."""

import signal
import threading
from typing import Any, Self


class Stopped(KeyboardInterrupt):
    """The work ended early on a signal. Training has saved its run."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        # Signals often come twice, from the scheduler or terminal and from the launcher.
        # A repeat must not cut the save short.
        self.signal_number = number

    def check(self, _done: int = 0) -> None:
        if self.signal_number:
            raise Stopped(self.signal_number)
