"""Works out which token file each record of a manifest names, and which stretch of it."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

from prep_assets.backends import Location
from prep_assets.inputs.json import Complain
from prep_assets.records.join import listed_pieces
from prep_assets.records.lhotse import recording_names
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.names import Names, Target, split_stretch, stem_of
from prep_assets.records.read import RecordReader
from prep_assets.records.record import Record
from prep_assets.records.schema import AUDIO_KEYS, COLUMN_KEYS, ID_KEYS, Schema, name_in, tidy_name
from prep_assets.store.exclusions import stretch_uid, whole_of
from prep_assets.store.hashing import fingerprint

INLINE_CODES = ("quantization", "quantization_2")
"""The fields that hold each turn's acoustic tokens, for `vocoder_type: NATIVE`."""
SPAN_KEYS = (("start", "end"), ("start", "stop"), ("start_time", "end_time"), ("begin_time", "end_time"))
"""These are only checked: some corpora count them in samples, or in a recording that the file was cut from."""

SCHEMA = Schema(
    [*COLUMN_KEYS, "text", "language", "quality"],
    cutting=["offset", "duration", "text_2", "name_2", *INLINE_CODES, *chain(*SPAN_KEYS)],
    keeps_all=True,
    lhotse="cuts",
    bare_value="duration",
    has_uid_for_each_line=True,
)


class TokenFiles:
    """The semantic token files beside a manifest, by their paths below their folder."""

    def __init__(self, files: Collection[str] = ()) -> None:
        self.files, self.matches = files, Names(files).matches
        self.has_folders = any("/" in file for file in files)

    def name(self, record: Record) -> Record:
        """Set a record's `path` to the name that counts, and its `uid` to that file below `audios/`, with any times."""
        written = record.uid
        if rivals := _rival_names(record):
            written, is_cut_already = self._choose(*rivals)
            if is_cut_already:
                record.start, record.end, record.fault = None, None, ""
        written = tidy_name(written)
        target = Target(written) if self.matches(written) else split_stretch(written)
        target.locate(record)
        if record.start == 0 and record.end is None and not record.fault:
            record.start = None
        if not record.is_stretch and "start" in record.fields and recording_names(record.fields):
            record.fields.pop("offset", None)
        key = self._key(target.uid)
        record.path, record.uid = target.uid, stretch_uid(key, record.start, record.end) if record.is_stretch else key
        return record

    def _choose(self, own: str, sources: list[str]) -> tuple[str, bool]:
        """Choose between a record's id and the names of its audio, by which has tokens.

        Also tell whether the tokens are the record's own, and not those of all of its audio. Where files are numbered,
        a number as an id may be a row's, and is not trusted.
        """
        source = next(filter(self.matches, sources), None)
        if not own:
            return source or sources[0], False
        if source and self.matches(own) == self.matches(source):
            return own, False
        is_trusted = not (own.isdigit() and stem_of(posixpath.basename(source or sources[0])).isdigit())
        if is_trusted and (len(self.matches(own)) == 1 or not source):
            return own, True
        return source or sources[0], False

    def _key(self, written: str) -> str:
        found = self.matches(written)
        if len(found) == 1:
            return stem_of(found[0]) + written.removeprefix(stem_of(written))
        if not self.has_folders and (self.files or posixpath.isabs(written)):
            return posixpath.basename(written)
        return f"/{written}".rpartition("/audios/")[2].lstrip("/")


def _rival_names(record: Record) -> tuple[str, list[str]] | None:
    """Return a line's id and the names of its audio, if the files that exist decide which of them counts."""
    if not record.path or name_in(record.fields, AUDIO_KEYS)[1]:
        return None
    own = tidy_name(name_in(record.fields, ID_KEYS)[1])
    sources = list(dict.fromkeys([record.path, *recording_names(record.fields)]))
    return (own, sources) if len(sources) + bool(own) > 1 else None


@dataclass
class ClipManifest(ManifestFile):
    files: TokenFiles
    part_of: Callable[[str], str]

    @property
    def version(self) -> str:
        return fingerprint([self.entry.version, sorted(self.files.files)])

    def place(self, record: Record) -> Record:
        key = self.files.name(record).uid
        record.uid, record.part = uid_of(record.source, key), self.part_of(whole_of(key))
        return record

    def is_plain_lines(self, file: BinaryIO) -> bool:
        """Lines can be parsed apart only if no file that lands later can change what they name."""
        if self.files.has_folders or not super().is_plain_lines(file):
            return False
        has_rivals = any(map(_rival_names, islice(self.reader.read(file, _ignore), 1)))
        file.seek(0)
        return not has_rivals


def _ignore(complaint: str) -> None:
    """Leave a fault to the pass that builds from the records."""


def named_records(
    location: Location, version: str | None, files: TokenFiles, warn: Complain = _ignore
) -> Iterator[Record]:
    """Yield a manifest's records in order, as `TokenFiles.name` leaves them. One with none raises `CorruptError`."""
    with location.open(version) as file:
        yield from map(files.name, RecordReader(str(location), SCHEMA).read_usable(file, warn))


def joined_by_file(records: list[Record]) -> list[Record]:
    """Join the lines of each file, so that a line for all of it gives its fields to its stretches. Each stays a uid."""
    files = defaultdict[tuple[str, str], list[Record]](list)
    for record in records:
        files[record.source, whole_of(record.uid)].append(record)
    pieces = (piece for (_, file), lines in files.items() if len(lines) > 1 for piece in listed_pieces(file, lines, 0))
    joined = {(piece.source, piece.uid): piece for piece in pieces}
    return [joined.get((record.source, record.uid), record) for record in records]


def uid_of(manifest: str, key: str) -> str:
    """Return an entry's uid. It includes the manifest's folder, since other folders may reuse the file name."""
    return posixpath.join(posixpath.dirname(manifest), key)


def key_of(record: Record) -> str:
    """Return what `uid_of` was given for a record."""
    return record.uid.removeprefix(uid_of(record.source, ""))
