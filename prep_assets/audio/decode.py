"""Reads any stretch of an audio file, from disk or S3, in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prep_assets.audio.libsndfile import Libsndfile
from prep_assets.audio.stream import Audio, Source, UnreadableError
from prep_assets.storage import Location

__all__ = ["Audio", "UnreadableError", "open_audio"]


@contextmanager
def open_audio(location: Location, version: str | None = None, *, whole: bool = False) -> Iterator[Audio]:
    """Read a file's header. `whole` says that all of it will be read, so that it is best transferred at once."""
    with ExitStack() as stack:
        source = Source(stack.enter_context((location.fetch if whole else location.open)(version)), location)
        audio: Audio
        try:
            audio = Libsndfile(source, stack)
        except UnreadableError:
            from prep_assets.audio.ffmpeg import FFmpeg  # Slow to import.

            audio = FFmpeg(source, stack)
        yield audio
