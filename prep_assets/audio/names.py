"""Recognises and ranks audio files by their names alone."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from prep_assets.errors import one_line

EXTENSIONS = (
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au", ".sph", ".wv", ".ape"),
    *(".m4a", ".mp4", ".aac", ".mp3", ".mp2", ".ogg", ".oga", ".opus", ".webm", ".mka", ".wma", ".ac3", ".amr"),
    *(".m4b", ".mkv", ".mov"),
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


def uid_of(path: str) -> str:
    """Return a path less its extension, if that is one of audio."""
    return without_extension(path) if is_audio(path) else path


def is_hidden(path: str) -> bool:
    """Return whether any step of the path starts with a dot, like the `._name.wav` files that macOS leaves."""
    return "/." in f"/{path}"


def preference(path: str) -> tuple[int, str]:
    """Return a sort key that puts first the file to use, of several that differ only in extension."""
    return _RANKS[extension(path)], path


def tidy(written: str) -> str:
    """Normalise a path from a user's list, whichever system wrote it."""
    return written if "://" in written else posixpath.normpath(written.replace("\\", "/"))


def misnamed_note(path: str, held: str | None) -> dict[str, str]:
    """Return the note for a file that holds another format than its name says, or none if it does not."""
    return {"misnamed": f"{path} is not what its name says: it holds {held}, and was read as that"} if held else {}


def list_missing(missing: Collection[str], wanted: Iterable[str], folder_of: Callable[[str], str]) -> str:
    """Return an indented line for each missing path. If there are many, a wholly missing folder gets one line."""
    needed, absent = Counter(map(folder_of, wanted)), Counter(map(folder_of, missing))

    def line(path: str) -> str:
        folder = folder_of(path)
        is_whole = len(missing) > _NAMED_ONE_BY_ONE and folder and absent[folder] == needed[folder] > 1
        return f"\n  {one_line(folder)}: all {needed[folder]:,} files" if is_whole else f"\n  {one_line(path)}"

    return "".join(dict.fromkeys(map(line, missing)))
