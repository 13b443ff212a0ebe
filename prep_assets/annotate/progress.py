"""What steps have done, and how long the rest will take."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_SETTLED_S = 5
"""Until then, loading models is most of what has been timed."""


@dataclass
class StepWork:
    """By each step's name, how many files it ran on, other than those that it dropped, and how much sound it heard."""

    files: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, heard_s: Mapping[str, float]) -> None:
        """Count one file."""
        for name, seconds in heard_s.items():
            self.files[name] += 1
            self.seconds[name] += seconds


class Progress(NamedTuple):
    files: int
    """How many have been worked on."""
    share: float
    """Of the bytes of all files. It is 1 only at the end."""
    seconds_left: float | None

    @property
    def time_left(self) -> str:
        """A phrase to append, such as `, about 3 min left`, or nothing."""
        if self.seconds_left is None:
            return ""
        hours, minutes = divmod(round(self.seconds_left / 60), 60)
        if self.seconds_left < 90:
            return f", about {max(round(self.seconds_left / 5), 1) * 5} s left"
        return f", about {hours:,} h {minutes} min left" if hours else f", about {minutes} min left"

    def __str__(self) -> str:
        return f"Encoding files: {self.files:,} ({self.share:.0%}){self.time_left}"


OnProgress = Callable[[Progress], None]


class ProgressMeter:
    """Measures progress in bytes. Files that need no work count as done, and say nothing of the speed."""

    def __init__(self, total_bytes: int, on_progress: OnProgress | None) -> None:
        self._total, self._on_progress = max(total_bytes, 1), on_progress
        self._files = self._worked = self._passed = 0
        self._started: float | None = None

    def start(self) -> None:
        if self._started is None:
            self._started = time.monotonic()
            self.report(0)

    def pass_over(self, size: int) -> None:
        self._passed += size

    def finish(self, size: int, *, has_run: bool) -> None:
        self._files, self._worked = self._files + has_run, self._worked + size

    def report(self, bytes_under_way: float) -> None:
        if self._on_progress and self._started is not None:
            worked, elapsed = self._worked + bytes_under_way, time.monotonic() - self._started
            left = max(self._total - self._passed - worked, 0)
            seconds = elapsed * left / worked if worked and left and elapsed > _SETTLED_S else None
            self._on_progress(Progress(self._files, min(1 - left / self._total, 0.99), seconds))

    def end(self) -> None:
        if self._on_progress and self._started is not None:
            self._on_progress(Progress(self._files, 1, None))
