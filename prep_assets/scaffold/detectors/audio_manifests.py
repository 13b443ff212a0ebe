"""Finds the tables and manifests that list recordings."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from prep_assets.audio.names import is_audio, uid_of
from prep_assets.errors import CorruptError
from prep_assets.kinds.audio.kind import audio_schema
from prep_assets.kinds.audio.survey import is_metadata
from prep_assets.records.names import Names
from prep_assets.records.read import RecordReader
from prep_assets.records.schema import tidy_name
from prep_assets.records.sidecars import described_by
from prep_assets.scaffold.detectors.findings import Skipped
from prep_assets.scaffold.detectors.names import is_marked_held_out, split_named, table_stem
from prep_assets.scaffold.detectors.tree import Tree

_MOST_FILES, _FIRST_RECORDS, _MOST_RECORDS = 200, 20, 20_000


@dataclass
class Listing:
    name: str
    root: str = ""
    """The folder that holds its recordings."""
    files: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    """Those of `files` that its records were seen to name. A folder's own table stands for the whole folder."""
    is_own: bool = False
    """Whether it is a folder's own table, as an audiofolder's and LJSpeech's are, which the kind reads unasked."""
    has_text: bool = False
    marks_held_out: bool = False
    is_cut_short: bool = False
    """Whether it has more records than were read."""

    @property
    def split(self) -> str | None:
        return split_named(posixpath.basename(self.name))


def find_listings(tree: Tree) -> Iterator[Listing | Skipped]:
    recordings = list(filter(is_audio, tree.entries))
    if not recordings:
        return
    uids, everywhere = set(map(uid_of, recordings)), Names(recordings)
    tables = [name for name in tree.entries if table_stem(name) and not described_by(name, uids)]
    for name in sorted(tables, key=lambda name: (name.count("/"), name))[:_MOST_FILES]:
        folder = posixpath.dirname(name)
        own = list(filter(is_audio, tree.below(folder))) if is_metadata(name) else []
        listing = Listing(name, folder, is_own=bool(own))
        try:
            _read(tree, listing, Names(own) if own else everywhere)
        except CorruptError as error:
            if listing.files:
                yield Skipped(name, str(error), is_fault=True)
            continue
        if listing.files and own:
            listing.named, listing.files = listing.files, set(own)
        elif listing.files:
            ends = (*listing.files, name) if listing.is_cut_short else listing.files
            listing.root = posixpath.commonpath(set(map(posixpath.dirname, ends)))
        if listing.files:
            yield listing


def _read(tree: Tree, listing: Listing, recordings: Names) -> None:
    """Note what the records say. A file whose first records name no recording is not read further."""
    folder, reader = posixpath.dirname(listing.name), RecordReader(tree.spell(listing.name), audio_schema())
    with tree.at(listing.name).open() as file:
        for number, record in enumerate(islice(reader.read(file, lambda _: None), _MOST_RECORDS), 1):
            if number > _FIRST_RECORDS and not listing.files:
                break
            if record.path or listing.is_own:  # A bare id counts only in a folder's own table.
                path = tidy_name(record.uid)
                beside = posixpath.normpath(posixpath.join(folder, path))
                found = [beside] if is_audio(beside) and beside in tree.entries else recordings.matches(path)
                listing.files.update(found if len(set(map(uid_of, found))) == 1 else ())
            listing.has_text = listing.has_text or bool(record.fields.get("text"))
            listing.marks_held_out = listing.marks_held_out or is_marked_held_out(record.fields)
            listing.is_cut_short = number == _MOST_RECORDS
