"""The artist, title, genre and lyrics that are embedded in a recording's file."""

import errno
from typing import BinaryIO

from prep_assets.errors import PrepError, needs_extra

with needs_extra("audio"):
    from tinytag import TinyTag, TinyTagException

_LYRICS_KEYS = ("lyrics", "uslt")
"""How the keys of lyrics start. FFmpeg writes an MP3's in a custom frame, such as `lyrics-eng` or `USLT`."""


def read_tags(file: BinaryIO) -> dict[str, str]:
    """Return those of `artist`, `title`, `genre` and `lyrics` that a file has. This moves the file's position.

    Tags that cannot be parsed count as none. An error of the storage is raised.
    """
    file.seek(0)
    try:
        tag = TinyTag.get(file_obj=file, duration=False)
    except TinyTagException as error:
        if error.__cause__ and _is_of_storage(error.__cause__):
            raise error.__cause__ from None
        return {}
    lyrics = next((values[0] for key, values in tag.other.items() if key.startswith(_LYRICS_KEYS)), None)
    found = {"artist": tag.artist, "title": tag.title, "genre": tag.genre, "lyrics": lyrics}
    return {key: value.strip() for key, value in found.items() if value and value.strip()}


def has_tags(file: BinaryIO) -> bool:
    return bool(read_tags(file))


def _is_of_storage(error: BaseException) -> bool:
    """A damaged size makes the parser seek outside the file, which is an `OSError` too."""
    return isinstance(error, PrepError) or (isinstance(error, OSError) and error.errno != errno.EINVAL)
