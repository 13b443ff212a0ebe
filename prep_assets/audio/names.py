"""What can be told of audio files from their names alone."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable

EXTENSIONS = (
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au", ".sph", ".wv", ".ape"),
    *(".m4a", ".mp4", ".aac", ".mp3", ".mp2", ".ogg", ".oga", ".opus", ".webm", ".mka", ".wma", ".ac3", ".amr"),
)
"""Lossless formats first: of two files that differ only in extension, the earlier is used."""

_RANKS = {extension: rank for rank, extension in enumerate(EXTENSIONS)}
_NAMED_ONE_BY_ONE = 100


def extension(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def without_extension(path: str) -> str:
    return posixpath.splitext(path)[0]


def is_audio(path: str) -> bool:
    return extension(path) in _RANKS


def is_hidden(path: str) -> bool:
    """Such as the `._name.wav` that macOS leaves beside each file on a foreign disk."""
    return "/." in f"/{path}"


def preference(path: str) -> tuple[int, str]:
    return _RANKS[extension(path)], path


def tidy(written: str) -> str:
    """A path from a user's list, whichever system wrote it."""
    return written if "://" in written else posixpath.normpath(written.replace("\\", "/"))


def list_missing(missing: Collection[str], wanted: Iterable[str], folder_of: Callable[[str], str]) -> str:
    """An indented line for each missing path. Of many, those of a folder that has none of its files share a line."""
    needed, absent = Counter(map(folder_of, wanted)), Counter(map(folder_of, missing))

    def line(path: str) -> str:
        folder = folder_of(path)
        is_whole = len(missing) > _NAMED_ONE_BY_ONE and folder and absent[folder] == needed[folder] > 1
        return f"\n  {folder}: all {needed[folder]:,} files" if is_whole else f"\n  {path}"

    return "".join(dict.fromkeys(map(line, missing)))
