"""A decoded recording in a temporary file, from which any worker reads any piece without decoding it again."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prep_assets.annotate.sound import Decoding
from prep_assets.audio.stream import AudioStream, Samples
from prep_assets.backends.local import scratch_folder
from prep_assets.errors import StorageError
from prep_assets.records.record import Stretch

_PREFIX, _HELD = "prep-assets-sound-", "held"
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Spool:
    """Samples of 32 bits, at the recording's own rate, with their channels side by side."""

    path: str
    name: str
    """The recording's, for errors."""
    rate: int
    channels: int
    frames: int
    misnamed_format: str | None
    has_tags: bool

    @classmethod
    def write(cls, path: str, sound: Decoding) -> "Spool":
        frames = 0
        with _writing(sound.name), open(path, "wb") as file:
            for block in sound.blocks:
                file.write(np.ascontiguousarray(block, np.float32).data)
                frames += len(block)
        return cls(path, sound.name, sound.rate, sound.channels, frames, sound.misnamed_format, sound.has_tags)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def open(self, channels: tuple[int, ...] = (), *, is_mixed: bool = False) -> AudioStream:
        return _Stream(self, channels, is_mixed)

    def decoding(self) -> Decoding:
        blocks = self.open().blocks(self.rate)
        return Decoding(self.name, self.rate, self.channels, self.misnamed_format, self.has_tags, blocks)

    def read(self, stretch: Stretch, rate: int, *, is_mixed: bool = True) -> Samples:
        """Return a stretch as (frames, channels) or, if it `is_mixed`, with the mean of its channels as the one."""
        start = round(stretch.start * rate)
        count = None if stretch.end is None else round(stretch.end * rate) - start
        return self.open(stretch.channels, is_mixed=is_mixed).read(start, count, rate)

    def mapped(self, channels: tuple[int, ...], rate: int) -> Samples:
        """Return the mean of some channels from start to end, in an array that lies on the disk until it is read."""
        with _writing(self.name), tempfile.TemporaryFile(dir=os.path.dirname(self.path)) as file:
            for block in self.open(channels, is_mixed=True).blocks(rate):
                file.write(block.tobytes())
            file.flush()
            return np.asarray(np.memmap(file, np.float32, "c")) if file.tell() else np.empty(0, np.float32)


class _Stream(AudioStream):
    def __init__(self, spool: Spool, channels: tuple[int, ...], is_mixed: bool) -> None:
        self._spool, self._chosen, self._is_mixed = spool, list(channels) or slice(None), is_mixed
        self.rate, self.frames, self.misnamed_format = spool.rate, spool.frames, spool.misnamed_format
        self.channels = 1 if is_mixed else len(channels) or spool.channels

    def _decode_blocks(self, start: int, stop: int) -> Iterator[Samples]:
        width = self._spool.channels
        for first in range(start, stop, _BLOCK_VALUES // width):
            count = min(_BLOCK_VALUES // width, stop - first)
            values = np.fromfile(self._spool.path, np.float32, count * width, offset=4 * first * width)
            block = values.reshape(count, width)[:, self._chosen]
            yield block.mean(axis=1, keepdims=True) if self._is_mixed else np.ascontiguousarray(block)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"The decoded sound of {name} cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
            "Make room there, or set TMPDIR to a larger disk."
        ) from error


@contextmanager
def spool_folder() -> Iterator[str]:
    """Make a folder for spools. Those that killed builds have left are removed first: nobody holds their locks."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_HELD}"):
        with suppress(OSError), lock.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
    with scratch_folder(_PREFIX) as folder, open(os.path.join(folder, "new"), "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        os.rename(held.name, os.path.join(folder, _HELD))
        yield folder
