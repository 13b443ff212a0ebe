"""Which songs a bundle has, and where their tracks lie: by a CSV manifest, or by folder."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from prep_assets.audio.names import extension, is_audio, is_hidden, preference, tidy, without_extension
from prep_assets.errors import CorruptError, some
from prep_assets.inputs.csv import Line, Table, column_name
from prep_assets.inputs.json import printable

USUAL_INSTRUMENTS = ("vocals", "accompaniment")
_MIX_NAMES = ("mix", "mixture")

Folders = dict[str, dict[str, str]]
"""For each folder, its audio files' paths by their names, in lower case and without extension."""


class Song(NamedTuple):
    uid: str
    split: str
    paths: tuple[str, ...]
    """One for each track: relative to the audio root, or absolute."""
    duration: float | None = None
    """None leaves it to the mix's header."""
    fault: str | None = None
    """What is wrong with its line."""


def choose_instruments(available: Sequence[str]) -> tuple[str, ...]:
    """For settings that name none: the usual two if the data has them, and otherwise all that it has."""
    return USUAL_INSTRUMENTS if not available or set(USUAL_INSTRUMENTS) <= set(available) else tuple(available)


# By manifest


def path_column(track: str) -> str:
    return column_name(f"{track}_path")


def instruments_listed(table: Table, mix_name: str) -> list[str]:
    return [
        name.removesuffix("_path") for name in table.columns if name.endswith("_path") and name != path_column(mix_name)
    ]


def songs_listed(
    table: Table,
    name: str,
    split: str,
    tracks: Sequence[str],
    root: str,
    spell: Callable[[str], str],
    warn: Callable[[str], None],
) -> list[Song]:
    """In the manifest's order. Lines that share a mix and differ in a stem are songs of their own."""
    columns = list(map(path_column, tracks))
    if absent := [column for column in columns if column not in table.columns]:
        raise CorruptError(
            f"{name} lacks the column {some(absent)}; it has {some(filter(None, table.columns), 20)}. "
            "Add it, or change `instrument_list`."
        )
    songs, variants = [], defaultdict[str, dict[tuple[str, ...], int]](dict)
    for line in table.lines:
        written = [line.cells[column] for column in columns]
        if not written[0] or not any(extension(path) or "/" in path for path in written):
            warn(f"{name}, line {line.number} names no mix, so it was skipped")
            continue
        paths = tuple(path and spell(tidy(path)) for path in written)
        uid = _uid(paths[0].removeprefix(f"{root}/"), tracks[0])
        number = variants[uid].setdefault(paths, len(variants[uid]) + 1)
        song = Song(uid if number == 1 else f"{uid} ({number})", split, paths)
        try:
            songs.append(song._replace(duration=_duration(line, columns)))
        except ValueError as fault:
            songs.append(song._replace(fault=f"{posixpath.basename(name)}, line {line.number} {fault}"))
    return songs


def _uid(mix: str, mix_name: str) -> str:
    """The mix's folder or, where it is the file that bears the song's name, its path."""
    folder, name = posixpath.split(without_extension(mix))
    return folder if folder and name.lower() in (mix_name.lower(), *_MIX_NAMES) else without_extension(mix)


def _duration(line: Line, columns: Sequence[str]) -> float | None:
    """Of a line that is sound. For any other, `ValueError` says what is wrong."""
    if line.overflows:
        raise ValueError("has more cells than the header. Put quotes around a value that holds a comma")
    if any("\n" in line.cells[column] or "\r" in line.cells[column] for column in columns):
        raise ValueError("runs on into the next. Close its quote")
    if empty := [column for column in columns if not line.cells[column]]:
        raise ValueError(f"has no {some(empty)}. Fill it in")
    written = line.cells.get("duration", "")
    if written.lower() in ("", "na", "n/a", "nan", "null", "none"):
        return None
    number = re.fullmatch(r"\+?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?) ?s?", written, re.IGNORECASE)
    if number is None or not 0 < (seconds := float(number[1].replace(",", "."))) < 1e9:
        raise ValueError(f"has the duration {written!r}. Write it in seconds, such as 171.25")
    return seconds


# By folder


def audio_by_folder(paths: Iterable[str]) -> Folders:
    folders: Folders = defaultdict(dict)
    for path in sorted((path for path in paths if is_audio(path) and not is_hidden(path)), key=preference):
        folder, name = posixpath.split(printable(path))
        if folder:
            folders[folder].setdefault(without_extension(name).lower(), printable(path))
    return dict(sorted(folders.items()))


def mix_in(files: dict[str, str], mix_name: str) -> str | None:
    """MUSDB calls `mixture` what Spleeter calls `mix`."""
    names = (mix_name.lower(), *(_MIX_NAMES if mix_name.lower() in _MIX_NAMES else ()))
    return next((files[name] for name in names if name in files), None)


def instruments_found(folders: Folders, mix_name: str) -> list[str]:
    """The tracks that at least half of the songs have."""
    songs = [files for files in folders.values() if mix_in(files, mix_name)]
    counts = Counter(name for files in songs for name in files if name not in (mix_name.lower(), *_MIX_NAMES))
    return sorted(name for name, count in counts.items() if 2 * count >= len(songs))


def songs_found(folders: Folders, tracks: Sequence[str]) -> list[Song]:
    """Each folder that has any of the tracks. One that it lacks gets the path at which it was expected."""
    songs = []
    for folder, files in folders.items():
        found = [mix_in(files, tracks[0]), *(files.get(track.lower()) for track in tracks[1:])]
        if model := next(filter(None, found), None):
            paths = (path or f"{folder}/{track}{extension(model)}" for path, track in zip(found, tracks, strict=True))
            songs.append(Song(folder, "train", tuple(paths)))
    return songs
