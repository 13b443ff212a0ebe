"""Reads a bundle's config, manifests and listing, and makes a part of each song."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from prep_assets.audio.names import list_missing
from prep_assets.backends import Entry, Location, Locator, concurrently
from prep_assets.errors import ConfigError, MissingError, abbreviate, one_line
from prep_assets.kinds.base import Part, Survey
from prep_assets.kinds.stems import packed, songs
from prep_assets.kinds.stems.chunks import Chunking
from prep_assets.kinds.stems.options import SPLIT_KEYS, StemsOptions, StemsSettings, read_config
from prep_assets.kinds.stems.songs import SUM_HINT, Matches, Song
from prep_assets.records.splits import TRAIN, splits_among


@dataclass(frozen=True, kw_only=True)
class StemsSurvey(Survey):
    settings: StemsSettings
    """The config, under the bundle's own options, with `instrument_list` filled in."""
    order: dict[str, list[str]]
    """Each split's uids, as its manifest lists them."""


def places_near(config: Location, written: str) -> list[Location]:
    """Return where a config's CSV may be. Spleeter looks from the folder that it is run in, often the one above."""
    folder, path = config.parent, written.replace("\\", "/")
    relative = [] if is_absolute(path) else [folder.parent / path, folder / path]
    return [*relative, folder / posixpath.basename(path)]


class StemsSource:
    def __init__(self, name: str, options: StemsOptions, locate: Locator) -> None:
        self._name, self._options, self._locate, self._root = name, options, locate, locate(options.path)
        self._index_inputs: dict[str, Entry] = {}
        self._warnings: list[str] = []
        self._audio = AudioRoot(self._root, locate)
        self._entries: dict[str, Entry] = {}

    def survey(self) -> StemsSurvey:
        options, config = self._options, StemsSettings()
        if options.settings:
            config = read_config(self._read("settings", [self._locate(options.settings)])[1], options.settings)
        settings = options.over(config)
        splits = [split for split, key in SPLIT_KEYS.items() if getattr(settings, key)]
        self._check(settings, splits or ["train"])
        entries = self._entries
        settings, found = self._by_manifest(settings, splits) if splits else self._by_folder(settings)
        self._check_tracks(settings, found)
        self._warnings += [
            one_line(f"{song.fault}. Until then, {song.uid} is dropped.") for song in found if song.fault
        ]
        wanted = dict.fromkeys(path for song in found if not song.fault for path in song.files)
        if missing := [path for path in wanted if path not in entries]:
            self._warnings.append(
                f"{len(missing):,} of {len(wanted):,} audio files are missing, so their songs are dropped. Expected "
                f"them below `path`, which is {options.path}:{list_missing(missing, wanted, posixpath.dirname)}"
            )
        if unmixed := [song.uid for song in found if _lacks_only_its_mix(song, entries)]:
            remedy = f"{SUM_HINT} and empty their mix cells, or correct those" if splits else SUM_HINT
            self._warnings.append(f"These songs have all their stems and no mix: {abbreviate(unmixed)}. {remedy}.")
        by_uid = defaultdict(list)
        for song in found:
            by_uid[song.uid].append(song)
        parts = [_part(own, entries, settings) for own in by_uid.values()]
        order = {split: [song.uid for song in found if song.split == split] for split in splits or ["train"]}
        return StemsSurvey(parts, {}, self._index_inputs, self._warnings, settings=settings, order=order)

    def _check(self, settings: StemsSettings, splits: list[str]) -> None:
        problems = [Chunking(settings, split).problem() for split in splits]
        most = settings.frame_length // 2 + 1
        if most < settings.F:
            problems.append(f"`F` is {settings.F}, and a `frame_length` of {settings.frame_length} allows {most}")
        if len({track.lower() for track in settings.tracks}) < len(settings.tracks):
            problems.append(f"the tracks {', '.join(settings.tracks)} need different names")
        self._refuse(problems)

    def _check_tracks(self, settings: StemsSettings, found: list[Song]) -> None:
        instruments, problems = settings.tracks[1:], list[str | None]()
        if len(instruments) < 2 and any(not song.paths[0] and not song.fault for song in found):
            problems.append("`sum_stems` needs at least two stems in `instrument_list`: one would be its own mix")
        stems = (pair for song in found for pair in zip(instruments, song.paths[1:], strict=True))
        if unknown := {track for track, path in stems if packed.is_packed(path) and not packed.streams_of(track)}:
            problems.append(
                f"a {packed.SUFFIX} has no track {abbreviate(sorted(unknown))}. Choose `instrument_list` from "
                f"{', '.join(packed.TRACKS[1:])} and accompaniment"
            )
        self._refuse(problems)

    def _refuse(self, problems: list[str | None]) -> None:
        if any(problems):
            where = f"Bundle {self._name!r}" + (f" ({self._options.settings})" if self._options.settings else "")
            raise ConfigError(*(f"{where}: {problem}." for problem in problems if problem))

    def _read(self, key: str, places: list[Location]) -> tuple[Location, bytes]:
        for place in places:
            if entry := place.stat():
                self._index_inputs[key] = entry
                return place, place.read(entry.version)
        tried = " or ".join(dict.fromkeys(map(str, places)))
        raise MissingError(f"There is no file at {tried}. Set `{key}` among the bundle's options.")

    def _by_manifest(self, settings: StemsSettings, splits: list[str]) -> tuple[StemsSettings, list[Song]]:
        found: list[Song] = []
        for split in splits:
            key = SPLIT_KEYS[split]
            written = getattr(settings, key)
            places = [self._locate(written)]
            if self._options.settings and key not in self._options.model_fields_set:
                places += places_near(self._locate(self._options.settings), written)
            places.append(self._audio.locate(written))
            if "://" not in written:
                places.append(Locator()(written))
            place, data = self._read(key, places)
            table = songs.read_manifest(data, str(place), settings)
            settings = _with_instruments(settings, songs.instruments_listed(table, settings.mix_name))
            listed = songs.songs_listed(table, place.name, split, settings, str(self._root), self._find)
            if not listed:
                raise MissingError(f"{place} lists no song. Add a line for each, or set `{key}: null`.")
            found += listed
        return settings, found

    def _find(self, paths: Iterable[str]) -> Matches:
        matches = self._audio.find(paths)
        for files in matches.values():
            self._entries.update(files)
        return matches

    def _by_folder(self, given: StemsSettings) -> tuple[StemsSettings, list[Song]]:
        entries = self._entries
        entries.update({entry.name: entry for entry in self._root.files(recursive=True)})
        folders = songs.audio_by_folder(entries)

        def read(sum_stems: bool) -> tuple[StemsSettings, list[Song], bool]:
            settings = _with_instruments(given, songs.instruments_found(folders, given.mix_name, sum_stems))
            found = songs.songs_found(folders, settings.tracks, sum_stems)
            return settings, found, any(entries.keys() >= set(song.files) for song in found)

        settings, found, has_whole_song = read(given.sum_stems)
        if not has_whole_song:
            contents = f"It holds {abbreviate(entries, 5)}" if entries else "It is empty, or does not exist"
            if read(sum_stems=True)[2]:
                raise MissingError(f"No song in {self._root} has a mix. {contents}. {SUM_HINT}, or set `mix_name`.")
            raise MissingError(
                f"{self._root} has no whole song: expected <song>/<track>.<ext> for the tracks "
                f"{', '.join(settings.tracks)}, or <song>{packed.SUFFIX}. {contents}. Check `path` and "
                "`instrument_list`, or set `train_csv`."
            )
        if held_out := _held_out_folders(song.uid for song in found):
            raise ConfigError(
                f"Bundle {self._name!r} would train on the songs in {abbreviate(sorted(held_out))}, as on all below "
                "`path`. Give each split's folder a bundle of its own, or list the training songs in `train_csv`."
            )
        if others := sorted(folders.keys() - {song.uid for song in found}):
            self._warnings.append(
                f"These folders hold audio and none of the tracks, so are no songs: {abbreviate(others)}"
            )
        return settings, songs.check_folders(found, entries, self._warnings.append)


def _lacks_only_its_mix(song: Song, entries: dict[str, Entry]) -> bool:
    missing = [path for path in song.files if path not in entries]
    return not song.fault and missing == [song.paths[0]] and len(song.files) > 1


def _part(own: list[Song], entries: dict[str, Entry], settings: StemsSettings) -> Part:
    """Return the part for one song, given each line that lists it."""
    inputs = {path: entries[path] for song in own for path in song.paths if path in entries}
    chunkings = [Chunking(settings, song.split) for song in own]
    return Part(own[0].uid, inputs, info={"songs": own, "chunks": [(each.count, each.seconds) for each in chunkings]})


def _with_instruments(settings: StemsSettings, available: list[str]) -> StemsSettings:
    instruments = settings.instrument_list or songs.choose_instruments(available)
    return settings.model_copy(update={"instrument_list": instruments})


def is_absolute(path: str) -> bool:
    return path.startswith("/") or path.lower().startswith("s3://")


def _fold(path: str) -> str:
    """Drop what differs between systems: Windows and macOS ignore letter case, and macOS decomposes accents."""
    return normalize("NFC", path.casefold())


class AudioRoot:
    """A bundle's `path`. On disk it is not listed whole, since it may hold far more than the manifests name."""

    def __init__(self, root: Location, locate: Locator) -> None:
        self._root, self._locate = root, locate
        self._names: dict[str, list[str]] = {}

    def locate(self, path: str) -> Location:
        return self._locate(path) if is_absolute(path) else self._root / path

    def find(self, paths: Iterable[str]) -> Matches:
        """Return the files that each path may name: the one spelled so, or else all that differ only in case."""
        paths = list(dict.fromkeys(paths))
        return dict(zip(paths, concurrently(self._find, paths, when=any("://" in path for path in paths)), strict=True))

    def _find(self, path: str) -> dict[str, Entry]:
        if self._root.remote and not is_absolute(path):
            alike = self._bucket.get(_fold(path), {})
            return {path: alike[path]} if path in alike else alike
        if entry := self.locate(path).stat():
            return {path: entry}
        entries = {other: self.locate(other).stat() for other in self._spellings(path)}
        return {other: entry for other, entry in entries.items() if entry}

    @cached_property
    def _bucket(self) -> dict[str, dict[str, Entry]]:
        files = defaultdict[str, dict[str, Entry]](dict)
        for entry in self._root.files(recursive=True):
            files[_fold(entry.name)][entry.name] = entry
        return files

    def _spellings(self, path: str) -> list[str]:
        """Return the other spellings that may exist. Only folders below the root are searched."""
        root = f"{self._root}/"
        if path.startswith(root):
            return [root + other for other in self._spellings(path.removeprefix(root))]
        if is_absolute(path) or self._root.remote or path.startswith("../"):
            return [normalize("NFC", path), normalize("NFD", path)]
        found = [""]
        for step in map(_fold, path.split("/")):
            found = [f"{folder}{name}/" for folder in found for name in self._list(folder) if _fold(name) == step]
        return sorted(other.removesuffix("/") for other in found)

    def _list(self, folder: str) -> list[str]:
        if folder not in self._names:
            place = self._root / folder
            self._names[folder] = [*place.folders(), *(entry.name for entry in place.files())]
        return self._names[folder]


def _held_out_folders(uids: Iterable[str]) -> list[str]:
    """Find the folders above these songs that are named for a split other than training, such as `musdb/test/`."""
    children = defaultdict[str, set[str]](set)
    for uid in uids:
        parent = ""
        for name in uid.split("/")[:-1]:
            children[parent].add(name)
            parent += f"{name}/"
    found = []
    for parent, names in children.items():
        held_out = {name for name, split in splits_among(names).items() if split != TRAIN}
        held_out |= names & {"Dev", "Val"}  # These may be artists, but a wrong refusal costs less than a leak.
        found += [f"{parent}{name}/" for name in held_out]
    return found
