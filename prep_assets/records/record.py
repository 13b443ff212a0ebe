"""The one typed record, and the stretch of time that it may be about."""

import math
from typing import Any, NamedTuple

from msgspec import Struct

SIDECAR, MANIFEST = -1, 0
"""The layers below the overlays, which count from 1. A higher layer overrides a lower one."""

END_SLACK_S = 0.1
"""How far a record's times may miss the end of the tokens, since codecs pad or trim the audio's."""


class Stretch(NamedTuple):
    """A time in a recording, in seconds."""

    start: float
    end: float | None = None
    """None runs to the end of the recording."""
    channels: tuple[int, ...] = ()
    """Empty means all of them."""


class BadStretchError(ValueError):
    """A record's times are no stretch of its recording. The message is the detail of a drop."""


class Record(Struct, gc=False):
    """Fields that hold for a uid, or for one stretch of it."""

    uid: str
    """As it is read, the name that the line gives. Once that is looked up, the uid that it means."""
    fields: dict[str, Any]
    start: float | None = None
    """In seconds. None means the whole recording."""
    end: float | None = None
    channels: tuple[int, ...] = ()
    path: str = ""
    """The file, as the line has it."""
    id: str = ""
    """The line's own id, by which overlays, scores and commands may name it."""
    fault: str = ""
    """Why the times that the line gives cannot be used."""
    candidates: tuple[str, ...] = ()
    """The uids among which its name does not choose."""
    layer: int = MANIFEST
    source: str = ""
    """Its file, under a name that stays the same when the bundle is moved."""
    where: str = ""
    """The file and the line, for errors."""
    part: str | None = None
    """None sends it to each part that lists its uid."""

    @property
    def is_stretch(self) -> bool:
        return self.start is not None or bool(self.fault)

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.start or 0.0, self.end, self.channels)

    def frames_in(self, frames: int, rate_hz: float, *, is_alone: bool) -> range:
        """Return the frames that this record is about, of a recording that has `frames`.

        A recording with only this record, and as long as its stretch, has been cut out already. It is used whole.
        """
        if self.fault:
            raise BadStretchError(self.fault)
        if self.start is None:
            return range(frames)
        seconds, slack = frames / rate_hz, max(END_SLACK_S, 1 / rate_hz)
        end = seconds if self.end is None else self.end
        if self.start < seconds and end <= seconds + slack:
            return range(round(self.start * rate_hz), min(round(end * rate_hz), frames))
        if is_alone and abs(end - self.start - seconds) <= slack:
            return range(frames)
        length = f"its tokens last {seconds:g} s at {rate_hz:g} frames a second"
        raise BadStretchError(f"it runs from {self.start:g} to {end:g} s, and {length}")


def timed(record: Record, offset: Any, duration: Any) -> Record:
    """Give a record the times that a line's `offset` and `duration` say, or else their fault."""
    start, length = finite_float(offset), finite_float(duration)
    if start is None or start < 0:
        record.fault = f"its offset is {offset!r:.60}; expected a number of seconds, 0 or more"
    elif duration not in (None, "") and (length is None or length <= 0):
        record.fault = f"its duration is {duration!r:.60}; expected a number of seconds above 0"
    record.start = start
    record.end = None if start is None or length is None else round(start + length, 9)
    return record


def placed(record: Record) -> Record:
    """Give a record the times and the channels that its fields say, if they have an `offset`."""
    fields = record.fields
    if fields.get("offset") not in (None, ""):
        timed(record, fields["offset"], fields.get("duration"))
        named: list[Any] = fields["channel"] if isinstance(fields.get("channel"), list) else [fields.get("channel")]
        record.channels = tuple(named) if all(type(each) is int and 0 <= each < 1 << 16 for each in named) else ()
    return record


def finite_float(value: Any) -> float | None:
    """Return `value` as a float, or None if it is no finite number. A boolean is none."""
    try:
        number = math.nan if value is None or isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
