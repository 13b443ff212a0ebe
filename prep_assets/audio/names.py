"""What can be told of audio files from their names alone."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection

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


def list_missing(paths: Collection[str], folder_of: Callable[[str], str]) -> str:
    """Indented lines that cover every path: one for each or, if they are many, one for each folder."""
    if len(paths) <= _NAMED_ONE_BY_ONE:
        return "".join(f"\n  {path}" for path in paths)
    counts = Counter(map(folder_of, paths))
    return "".join(f"\n  {folder}: {count:,} of its files" for folder, count in counts.items())
