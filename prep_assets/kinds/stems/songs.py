"""Which songs a bundle has, and where their tracks lie: by a CSV manifest, or by folder."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from prep_assets.audio.names import extension, is_audio, is_hidden, preference, tidy, without_extension
from prep_assets.backends import Entry
from prep_assets.errors import CorruptError, abbreviate, printable
from prep_assets.inputs.csv import Line, Table, column_name, read_table
from prep_assets.kinds.stems import packed
from prep_assets.kinds.stems.options import StemsSettings

USUAL_INSTRUMENTS = ("vocals", "accompaniment")
SUM_HINT = "Set `sum_stems: true` to use the sum of the stems as the mix"
_MIX_NAMES = ("mix", "mixture")
_BLANK = ("", "na", "n/a", "nan", "null", "none")

Folders = dict[str, dict[str, str]]
"""For each folder, its audio files' paths by their names, in lower case and without extension.

A `.stem.mp4` counts as a folder, in which each track has the same path.
"""
Matches = dict[str, dict[str, Entry]]
"""For each path as it is written, the files that it may name."""


class Song(NamedTuple):
    uid: str
    split: str
    paths: tuple[str, ...]
    """One for each track: relative to the audio root, or absolute. The mix's is empty if it is to be summed."""
    duration: float | None = None
    """None leaves it to the mix's header."""
    fault: str | None = None
    """What is wrong with its line, or with its folder."""

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.paths)))


def _mix_names(mix_name: str) -> tuple[str, ...]:
    """Return the names that a mix may have: MUSDB calls it `mixture`, and Spleeter `mix`."""
    return (mix_name.lower(), *(_MIX_NAMES if mix_name.lower() in _MIX_NAMES else ()))


def choose_instruments(available: Sequence[str]) -> tuple[str, ...]:
    """Return the default instruments: the usual two if the data has them, and otherwise all that it has."""
    return USUAL_INSTRUMENTS if not available or set(USUAL_INSTRUMENTS) <= set(available) else tuple(available)


# By manifest


def path_column(track: str) -> str:
    return column_name(f"{track}_path")


def read_manifest(data: bytes, name: str, settings: StemsSettings) -> Table:
    """Read a CSV whose header has a column for the mix or, failing that, for an instrument or the duration."""
    tracks = (*_mix_names(settings.mix_name), *(settings.instrument_list or (*USUAL_INSTRUMENTS, *packed.TRACKS[1:])))
    first, *others = dict.fromkeys([*map(path_column, tracks), "duration"])
    try:
        return read_table(data, name, first)
    except CorruptError:
        for key in others:
            with suppress(CorruptError):
                table = read_table(data, name, key)
                if instruments_listed(table, settings.mix_name):
                    return table
        raise


def instruments_listed(table: Table, mix_name: str) -> list[str]:
    mixes = set(map(path_column, _mix_names(mix_name)))
    return [name.removesuffix("_path") for name in table.columns if name.endswith("_path") and name not in mixes]


def songs_listed(
    table: Table,
    name: str,
    split: str,
    settings: StemsSettings,
    root: str,
    find: Callable[[Iterable[str]], Matches],
) -> list[Song]:
    """Return a manifest's songs in order. Lines that share a mix and differ in a stem are songs of their own.

    A line that names no file comes last, as a song with a fault, so that it counts as invalid.
    """
    columns, lines, unnamed = _columns(table, name, settings), [], []
    for line in table.lines:
        written = [line.cells.get(column, "") for column in columns]
        if any(extension(path) or "/" in path for path in written):
            lines.append((line, [path and tidy(path) for path in written]))
        else:
            place = f"{posixpath.basename(name)}, line {line.number}"
            fault = f"{place} {line.fault or 'names no file. Remove it'}"
            unnamed.append(Song(place, split, ("",) * len(columns), fault=fault))
    matches = find(path for line, written in lines for path in written if path and not _broken(line, columns))
    songs, uids, taken = [], dict[tuple[str, ...], str](), set[str]()
    for line, written in lines:
        candidates = [list(matches.get(path) or [path]) for path in written]
        paths = tuple(each[0] if len(each) == 1 else path for path, each in zip(written, candidates, strict=True))
        if paths not in uids:
            uids[paths] = _unused(_uid(paths, settings.tracks, root), taken)
            taken.add(uids[paths])
        song = Song(uids[paths], split, paths)
        try:
            _check(line, columns, candidates, settings.sum_stems)
            songs.append(song._replace(duration=_duration(line)))
        except ValueError as fault:
            songs.append(song._replace(fault=f"{posixpath.basename(name)}, line {line.number} {fault}"))
    return songs + unnamed if songs else []


def _columns(table: Table, name: str, settings: StemsSettings) -> list[str]:
    """Return each track's column. Only the mix's may be absent, and only if it can be summed."""
    mixes = list(map(path_column, _mix_names(settings.mix_name)))
    columns = [next((mix for mix in mixes if mix in table.columns), mixes[0]), *map(path_column, settings.tracks[1:])]
    needed = columns[1:] if settings.sum_stems else columns
    if absent := [column for column in needed if column not in table.columns]:
        remedy = f"{SUM_HINT}, or add it" if absent == columns[:1] else "Add it, or change `instrument_list`"
        raise CorruptError(
            f"{name} lacks the column {abbreviate(absent)}; it has {abbreviate(filter(None, table.columns), 20)}. "
            f"{remedy}."
        )
    return columns


def _uid(paths: Sequence[str], tracks: Sequence[str], root: str) -> str:
    """Return the first track's folder or, where it is the file that bears the song's name, its path."""
    path, track = next((path, track) for path, track in zip(paths, tracks, strict=True) if path)
    path = path.removeprefix(f"{root}/")
    if packed.is_packed(path):
        return packed.song_name(path)
    folder, name = posixpath.split(without_extension(path))
    return folder if folder and name.lower() in (track.lower(), *_MIX_NAMES) else without_extension(path)


def _unused(name: str, taken: set[str]) -> str:
    uid, number = name, 1
    while uid in taken:
        number += 1
        uid = f"{name} ({number})"
    return uid


def _broken(line: Line, columns: Sequence[str]) -> str | None:
    """Return the reason why a line's cells cannot be told apart, if there is one."""
    if line.fault:
        return line.fault
    if any(end in line.cells.get(column, "") for column in columns for end in "\r\n"):
        return "runs on into the next. Close its quote"
    return None


def _check(line: Line, columns: Sequence[str], candidates: Sequence[list[str]], sum_stems: bool) -> None:
    """Raise `ValueError` unless the line names one whole file for each track."""
    if fault := _broken(line, columns):
        raise ValueError(fault)
    if empty := [column for column in columns[1:] if not line.cells[column]]:
        raise ValueError(f"has no {abbreviate(empty)}. Fill it in")
    if not (sum_stems or line.cells[columns[0]]):
        raise ValueError(f"has no {columns[0]}. {SUM_HINT}, or fill it in")
    if several := next((each for each in candidates if len(each) > 1), None):
        raise ValueError(f"could name any of {abbreviate(several)}. Spell the path as its file does")
    offset = line.cells.get("offset", "")
    if offset.lower() not in _BLANK and offset.strip("0.,"):
        raise ValueError(f"has the offset {offset!r}, and a song is a whole file. Cut its files, or rename the column")


def _duration(line: Line) -> float | None:
    """Return a line's duration, if it gives one. Raises `ValueError` if it is no number of seconds."""
    written = line.cells.get("duration", "")
    if written.lower() in _BLANK:
        return None
    number = re.fullmatch(r"\+?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?) ?s?", written, re.IGNORECASE)
    seconds = float(number[1].replace(",", ".")) if number else 0.0
    if not 0 < seconds < 1e9:
        raise ValueError(f"has the duration {written!r}. Write it in seconds, such as 171.25")
    return seconds


# By folder


def audio_by_folder(paths: Iterable[str]) -> Folders:
    """Group audio files by song. Of two for one track, the lossless is used, and a folder before a `.stem.mp4`."""
    folders: Folders = defaultdict(dict)
    whole: Folders = {}
    for path in _audio(paths):
        folder, name = posixpath.split(path)
        if packed.is_packed(path):
            whole.setdefault(packed.song_name(path), dict.fromkeys(packed.TRACKS, path))
        elif folder:
            folders[folder].setdefault(without_extension(name).lower(), path)
    return dict(sorted((whole | folders).items()))


def _audio(paths: Iterable[str]) -> list[str]:
    return sorted((printable(path) for path in paths if is_audio(path) and not is_hidden(path)), key=preference)


def mix_in(files: dict[str, str], mix_name: str) -> str | None:
    """Return the path of a folder's mix."""
    return next((files[name] for name in _mix_names(mix_name) if name in files), None) or _packed_in(files)


def _packed_in(files: dict[str, str]) -> str | None:
    return next(filter(packed.is_packed, files.values()), None)


def instruments_found(folders: Folders, mix_name: str, sum_stems: bool = False) -> list[str]:
    """Return the tracks that at least half of the songs have. With `sum_stems`, a song needs no mix."""
    songs = [files for files in folders.values() if mix_in(files, mix_name) or (sum_stems and len(files) > 1)]
    counts = Counter(name for files in songs for name in files if name not in (mix_name.lower(), *_MIX_NAMES))
    return sorted(name for name, count in counts.items() if 2 * count >= len(songs))


def songs_found(folders: Folders, tracks: Sequence[str], sum_stems: bool = False) -> list[Song]:
    """Return a song for each folder that has any of the tracks. A missing track gets the path that was expected."""
    songs = []
    for folder, files in folders.items():
        found = [mix_in(files, tracks[0]), *(files.get(track.lower()) or _packed_in(files) for track in tracks[1:])]
        if first := next(filter(None, found), None):
            paths = [path or f"{folder}/{track}{extension(first)}" for path, track in zip(found, tracks, strict=True)]
            songs.append(Song(folder, "train", ("" if sum_stems and not found[0] else paths[0], *paths[1:])))
    return songs


def check_folders(found: list[Song], paths: Iterable[str], warn: Callable[[str], None]) -> list[Song]:
    """Give a `fault` to each song with two files whose names differ only in case, and warn of audio that is unused."""
    by_folder, checked, passed_over, unsummed = defaultdict[str, list[str]](list), [], [], []
    for path in _audio(paths):
        by_folder[packed.song_name(path) if packed.is_packed(path) else posixpath.dirname(path)].append(path)
    for song in found:
        others = [path for path in by_folder[song.uid] if path not in song.paths]
        names = {without_extension(path).lower() for path in song.files}
        rivals = [path for path in others if without_extension(path).lower() in names or packed.is_packed(path)]
        twins = [f"both {used} and {path}" for used in song.files for path in rivals if path.lower() == used.lower()]
        checked.append(song._replace(fault=f"There are {twins[0]}. Remove one") if twins else song)
        if not twins:
            passed_over += rivals
        if not song.paths[0]:
            unsummed += [path for path in others if path not in rivals]
    if passed_over:
        warn(f"These files are not used, since their tracks are there in another format: {abbreviate(passed_over)}")
    if unsummed:
        warn(f"These files are not in `instrument_list`, so are not summed into a mix: {abbreviate(unsummed)}")
    return checked
