"""Reads a bundle's config, manifests and listing, and makes a part of each song."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from prep_assets.audio.names import list_missing
from prep_assets.errors import ConfigError, MissingError, some
from prep_assets.inputs.csv import read_table
from prep_assets.kinds.base import Part, Survey
from prep_assets.kinds.stems import songs
from prep_assets.kinds.stems.chunks import Chunking
from prep_assets.kinds.stems.options import SPLIT_KEYS, StemsOptions, StemsSettings, read_config
from prep_assets.kinds.stems.songs import Song
from prep_assets.storage import Entry, Location, Locator, concurrently


@dataclass(frozen=True, kw_only=True)
class StemsSurvey(Survey):
    settings: StemsSettings
    """The config, under the bundle's own options, with `instrument_list` settled."""
    order: dict[str, list[str]]
    """Each split's uids, as its manifest lists them."""


def is_absolute(path: str) -> bool:
    return path.startswith("/") or path.lower().startswith("s3://")


def places_near(config: Location, written: str) -> list[Location]:
    """Where a config's CSV may be. Spleeter looks from the folder that it is run in, often the one above."""
    folder, path = config.parent, written.replace("\\", "/")
    return [*(() if is_absolute(path) else (folder.parent / path, folder / path)), folder / posixpath.basename(path)]


class Source:
    def __init__(self, name: str, options: StemsOptions, locate: Locator) -> None:
        self._name, self._options, self._locate, self._root = name, options, locate, locate(options.path)
        self._index_inputs: dict[str, Entry] = {}
        self._warnings: list[str] = []

    def track(self, path: str) -> Location:
        return self._locate(path) if is_absolute(path) else self._root / path

    def survey(self) -> StemsSurvey:
        options, config = self._options, StemsSettings()
        if options.settings:
            config = read_config(self._read("settings", [self._locate(options.settings)])[1], options.settings)
        settings = options.over(config)
        splits = [split for split, key in SPLIT_KEYS.items() if getattr(settings, key)]
        self._check(settings, splits or ["train"])
        settings, found, entries = self._by_manifest(settings, splits) if splits else self._by_folder(settings)
        self._warnings += [f"{song.fault}. Until then, {song.uid} is dropped." for song in found if song.fault]
        wanted = dict.fromkeys(path for song in found if not song.fault for path in song.paths)
        if missing := [path for path in wanted if path not in entries]:
            self._warnings.append(
                f"{len(missing):,} of {len(wanted):,} audio files are missing, so their songs are dropped. Expected "
                f"them below `path`, which is {options.path}:{list_missing(missing, wanted, posixpath.dirname)}"
            )
        by_uid = defaultdict(list)
        for song in found:
            by_uid[song.uid].append(song)
        parts = [_part(own, entries, settings) for own in by_uid.values()]
        order = {split: [song.uid for song in found if song.split == split] for split in splits or ["train"]}
        return StemsSurvey(parts, {}, self._index_inputs, self._warnings, settings=settings, order=order)

    def _check(self, settings: StemsSettings, splits: list[str]) -> None:
        problems = [Chunking(settings, split).problem() for split in splits]
        if (most := settings.frame_length // 2 + 1) < settings.F:
            problems.append(f"`F` is {settings.F}, and a `frame_length` of {settings.frame_length} allows {most}")
        if len({track.lower() for track in settings.tracks}) < len(settings.tracks):
            problems.append(f"the tracks {', '.join(settings.tracks)} need different names")
        if any(problems):
            where = f"Bundle {self._name!r}" + (f" ({self._options.settings})" if self._options.settings else "")
            raise ConfigError("\n".join(f"{where}: {problem}." for problem in problems if problem))

    def _read(self, key: str, places: list[Location]) -> tuple[Location, bytes]:
        for place in places:
            if entry := place.stat():
                self._index_inputs[key] = entry
                return place, place.read(entry.version)
        tried = " or ".join(dict.fromkeys(map(str, places)))
        raise MissingError(f"There is no file at {tried}. Set `{key}` among the bundle's options.")

    def _by_manifest(
        self, settings: StemsSettings, splits: list[str]
    ) -> tuple[StemsSettings, list[Song], dict[str, Entry]]:
        found: list[Song] = []
        for split in splits:
            key = SPLIT_KEYS[split]
            written = getattr(settings, key)
            places = [self._locate(written)]
            if self._options.settings and key not in self._options.model_fields_set:
                places += places_near(self._locate(self._options.settings), written)
            place, data = self._read(
                key, [*places, self.track(written), *[Locator()(written)] * ("://" not in written)]
            )
            table = read_table(data, str(place), songs.path_column(settings.mix_name))
            settings = _with_instruments(settings, songs.instruments_listed(table, settings.mix_name))
            listed = songs.songs_listed(
                table, place.name, split, settings.tracks, str(self._root), self._spelling, self._warnings.append
            )
            if not listed:
                raise MissingError(f"{place} lists no song. Add a line for each, or set `{key}: null`.")
            found += listed
        return settings, found, self._entries({path for song in found if not song.fault for path in song.paths})

    @cached_property
    def _listing(self) -> dict[str, Entry]:
        """A bucket is listed once. On disk, the root may hold far more than the manifests name."""
        return {entry.name: entry for entry in self._root.files(recursive=True)} if self._root.remote else {}

    def _spelling(self, path: str) -> str:
        """The path as its file has it. macOS writes an accent apart from its letter, and other systems as one."""
        spellings = dict.fromkeys([path, normalize("NFC", path), normalize("NFD", path)])
        if len(spellings) == 1:
            return path
        is_listed = self._root.remote and not is_absolute(path)
        return next((s for s in spellings if (s in self._listing if is_listed else self.track(s).stat())), path)

    def _entries(self, paths: set[str]) -> dict[str, Entry]:
        rest = [path for path in paths if is_absolute(path) or not self._root.remote]
        stats = concurrently(lambda path: self.track(path).stat(), rest, when=any("://" in path for path in rest))
        return self._listing | {path: entry for path, entry in zip(rest, stats, strict=True) if entry}

    def _by_folder(self, settings: StemsSettings) -> tuple[StemsSettings, list[Song], dict[str, Entry]]:
        entries = {entry.name: entry for entry in self._root.files(recursive=True)}
        folders = songs.audio_by_folder(entries)
        settings = _with_instruments(settings, songs.instruments_found(folders, settings.mix_name))
        found = songs.songs_found(folders, settings.tracks)
        if not any(entries.keys() >= set(song.paths) for song in found):
            holds = f"It holds {some(entries, 5)}" if entries else "It is empty, or does not exist"
            raise MissingError(
                f"{self._root} has no whole song: expected <song>/<track>.<ext> for the tracks "
                f"{', '.join(settings.tracks)}. {holds}. Check `path` and `instrument_list`, or set `train_csv`."
            )
        if others := sorted(folders.keys() - {song.uid for song in found}):
            self._warnings.append(f"These folders hold audio and none of the tracks, so are no songs: {some(others)}")
        return settings, found, entries


def _part(own: list[Song], entries: dict[str, Entry], settings: StemsSettings) -> Part:
    """Of one song, with each line that lists it."""
    inputs = {path: entries[path] for song in own for path in song.paths if path in entries}
    chunkings = [Chunking(settings, song.split) for song in own]
    return Part(own[0].uid, inputs, info={"songs": own, "chunks": [(each.count, each.seconds) for each in chunkings]})


def _with_instruments(settings: StemsSettings, available: list[str]) -> StemsSettings:
    return settings.model_copy(
        update={"instrument_list": settings.instrument_list or songs.choose_instruments(available)}
    )
