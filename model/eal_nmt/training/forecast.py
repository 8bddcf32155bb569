"""Says once, soon after the start, how long the run will take."""

import itertools
import math
import time

from eal_nmt.settings import Settings
from eal_nmt.system.progress import counted, say

_SECONDS_OF_EVIDENCE = 10.0


class Forecast:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._points: list[tuple[float, float]] = []  # the clock, and the passes made by then
        self._has_spoken = False

    def note(self, update: int) -> None:
        """Call this when the device has finished the update."""
        if self._has_spoken:
            return
        self._points.append((time.monotonic(), self._settings.passes_until(update)))
        (started, _), (now, done) = self._points[0], self._points[-1]
        if now - started < _SECONDS_OF_EVIDENCE or done == self._settings.passes:
            return
        # The fastest stretch counts, since the first ones compile kernels and capture graphs.
        pace = min(
            (end - start) / (after - before)
            for (start, before), (end, after) in itertools.pairwise(self._points)
        )
        minutes = math.ceil(pace * (self._settings.passes - done) / 60)
        length = counted(minutes, "minute") if minutes < 120 else f"{minutes / 60:,.1f} hours"
        early = ", or less if validation stops gaining" if self._settings.train.patience else ""
        say(f"the remaining updates will take about {length}{early}")
        self._has_spoken = True
