"""Lists an `audio` bundle, gives every file a use by its name, and divides the recordings among parts."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypedDict

from prep_assets.audio.names import extension, is_audio, uid_of, without_extension
from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import CorruptError, MissingError, abbreviate
from prep_assets.kinds.audio.listing import files_beside, source_files
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.tables import Table, choose_tables
from prep_assets.kinds.base import Part, Survey
from prep_assets.records import files
from prep_assets.records.folders import Folders, folders_above
from prep_assets.records.owners import Owners, unread_sidecars
from prep_assets.records.splits import TRAIN, split_named
from prep_assets.store.hashing import hash64

_LARGE_PART_FILES = 20_000


class PartInfo(TypedDict):
    """What the names of a part's files and folders say."""

    splits: dict[str, str]
    """Of each uid that is not for training. An archive's is under the empty string."""
    speakers: dict[str, str]
    """By folder."""


@dataclass(frozen=True, kw_only=True)
class AudioSurvey(Survey):
    tables: list[Table]
    """In the order in which they are read. Each is among `manifests`, and so are its partners."""
    described: set[str]
    """The uids that have a sidecar."""
    opaque: list[str]
    """The files that are not read since they hold no text."""


def survey_folder(root: Location, options: AudioOptions, locate: Locator) -> AudioSurvey:
    listed = [entry for entry in source_files(root, locate) if not options.ignored.has_file(entry.name)]
    given = options.manifest_entries(locate)
    named = {str(locate(path)).removeprefix(root.prefix) for path in given}
    corpus = _Corpus([entry for entry in listed if entry.name.isprintable() and entry.name not in named], named)
    if not corpus.uids and not corpus.archives:
        held = f"It holds {abbreviate([ascii(each.name) for each in listed], 3)}" if listed else "It is empty or absent"
        raise MissingError(f"{root} has no audio file and no tar or Parquet file. {held}. Check `path`.")

    beside = files_beside(root, locate, is_raw=options.has_speech_steps)
    beside = [entry for entry in beside if not options.ignored.has_file(entry.name)]
    corpus.refuse_unread_sidecars(beside, options.path)
    folders = Folders(entry.name for entry in (*corpus.audio, *corpus.archives, *corpus.others))
    beside = _possible_tables([entry for entry in beside if entry.name.count("/") == 1])
    tables, entries = choose_tables(root, options, locate, [*corpus.others, *beside], folders)

    parts = list(corpus.parts(options, folders))
    warnings = [*_large_parts(parts, options.parts), *_unpacked_tars(root, corpus.archives, corpus.uids)]
    if corpus.opaque:
        warnings.append(
            f"{len(corpus.opaque):,} files are not read, as they hold no text: {abbreviate(corpus.opaque, 3)}."
        )
    unnamed = [ascii(entry.name) for entry in listed if not entry.name.isprintable()]
    if unnamed:
        warnings.append(
            f"{len(unnamed):,} files have names that are not printable UTF-8, so they are left out: "
            f"{abbreviate(unnamed, 3)}. Rename them."
        )
    return AudioSurvey(
        parts, entries | given, warnings=warnings, tables=tables, described=set(corpus.sidecars), opaque=corpus.opaque
    )


class _Corpus:
    """The files in a bundle's folder, by their use. `named` are the paths of its manifest and its overlays."""

    def __init__(self, entries: list[Entry], named: Collection[str]) -> None:
        self.audio = [entry for entry in entries if is_audio(entry.name)]
        self.uids = {uid_of(entry.name) for entry in self.audio}
        self._owners = Owners(self.uids)
        self.sidecars, rest = defaultdict[str, list[Entry]](list), []
        for entry in entries:
            if is_audio(entry.name):
                continue
            if owner := self._owners.sidecar_of(entry.name):
                for uid in owner.uids:
                    self.sidecars[uid].append(entry)
            else:
                rest.append(entry)
        names = {name.lower() for name in (*named, *(entry.name for entry in entries))} if rest else set()
        rest = [entry for entry in rest if not files.is_companion(entry.name, names)]

        holds_parquet_alone = not self.audio and not any(files.is_tar(entry.name) for entry in rest)
        self.archives = [entry for entry in rest if _is_archive(entry.name, holds_parquet_alone)]
        rest = [entry for entry in rest if not _is_archive(entry.name, holds_parquet_alone)]
        self.opaque = [
            entry.name for entry in rest if files.is_opaque(entry.name) and not files.is_paperwork(entry.name)
        ]
        self.others = _possible_tables(rest)
        """Tables, and whatever else may speak of the recordings."""

    def refuse_unread_sidecars(self, beside: list[Entry], path: str) -> None:
        """Stop at files that have the names of recordings, such as `a.TextGrid`, `a_notes.txt` or `notes/a.txt`."""
        suspects = [entry.name for entry in self.others] + [each.name for each in beside if each.name.count("/") > 1]
        suspects = [name for name in suspects if not (files.is_manifest(name) or files.is_opaque(name))]
        leaves = set(map(posixpath.basename, self.uids)) if suspects else set()
        by_ending = defaultdict[tuple[str, str], list[str]](list)
        for name in suspects:
            owner, leaf = self._owners.of(name), posixpath.basename(without_extension(name))
            if owner or (leaf in leaves and not split_named(leaf)):
                by_ending[owner.suffix if owner else "", extension(name)].append(name)
        if by_ending:
            (suffix, _), names = next(iter(by_ending.items()))
            raise unread_sidecars(names, suffix, path)

    def parts(self, options: AudioOptions, folders: Folders) -> Iterator[Part]:
        speakers = {} if options.ignored.has_column("speaker") else self._speakers()
        by_part = defaultdict[str, list[Entry]](list)
        for entry in self.audio:
            by_part[part_of(uid_of(entry.name), options.parts)].append(entry)
        for key, audio in by_part.items():
            inputs, info = {entry.name: entry for entry in audio}, PartInfo(splits={}, speakers={})
            for entry in audio:
                uid, folder = uid_of(entry.name), posixpath.dirname(entry.name)
                inputs |= {sidecar.name: sidecar for sidecar in self.sidecars.get(uid, ())}
                split = options.usable_split(folders.split_of_recording(entry.name))
                if split and split != TRAIN:
                    info["splits"][uid] = split
                if folder in speakers:
                    info["speakers"][folder] = speakers[folder]
            yield Part(key, inputs, tuple(entry.name for entry in audio), info)
        for entry in self.archives:
            split = options.usable_split(folders.split_of_table(entry.name))
            info = PartInfo(splits={"": split} if split and split != TRAIN else {}, speakers={})
            yield Part(entry.name, {entry.name: entry}, (entry.name,), info)

    def _speakers(self) -> dict[str, str]:
        folders = Folders(entry.name for entry in self.audio)
        found = {folder: folders.speaker_of(folder) for folder in set(map(posixpath.dirname, self.uids))}
        return {folder: speaker for folder, speaker in found.items() if speaker}


def _is_archive(name: str, holds_parquet_alone: bool) -> bool:
    """Among other recordings, a Parquet file is a table, unless it is named as Hugging Face's are."""
    is_shard = files.is_parquet(name) and (holds_parquet_alone or files.is_hub_shard(name))
    return files.is_tar(name) or (is_shard and not files.is_metadata(name))


def _possible_tables(entries: list[Entry]) -> list[Entry]:
    names = {entry.name.lower() for entry in entries}
    tests = (is_audio, files.is_paperwork, files.is_opaque, lambda name: files.is_companion(name, names))
    return [entry for entry in entries if not any(test(entry.name) for test in tests)]


def _large_parts(parts: list[Part], count: int) -> Iterator[str]:
    most = max((len(part.listings) for part in parts), default=0)
    if most > _LARGE_PART_FILES:
        yield f"a part has {most:,} files, and is cut again when one changes. Raise `parts`, which is {count:,}."


def _unpacked_tars(root: Location, archives: list[Entry], uids: Collection[str]) -> Iterator[str]:
    """Refuse two archives whose members would share uids, and warn of loose files that may."""
    by_folder: dict[str, str] = {}
    for archive in archives:
        first = by_folder.setdefault(files.archive_folder(archive.name), archive.name)
        if first != archive.name:
            raise CorruptError(f"{root} has both {first} and {archive.name}, which give the same uids. Remove one.")
    if not by_folder:
        return
    both = by_folder.keys() & {folder for uid in uids for folder in folders_above(uid)}
    if both:
        yield (
            f"a folder has the name of a tar beside it, and both are used: {abbreviate(sorted(both), 3)}. "
            "If it is that tar unpacked, remove one of them."
        )


def is_archive(part: str) -> bool:
    return not part.isdecimal()


def part_of(uid: str, parts: int) -> str:
    """Return the part of a file outside any archive. It depends on no other file."""
    return str(hash64(uid) % parts)
