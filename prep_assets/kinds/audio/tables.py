"""Decides by their names which files of an `audio` bundle are read as tables, and in what order."""

import posixpath
from enum import Enum
from typing import NamedTuple

from prep_assets.audio.names import tidy
from prep_assets.backends import Entry, Location, Locator
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.records.accounting import UnreadError, to_leave_out
from prep_assets.records.files import is_manifest
from prep_assets.records.folders import Folders
from prep_assets.records.kaldi import WAV_SCP
from prep_assets.records.splits import REJECTED, TRAIN
from prep_assets.records.tables import partners_of

VALIDATED = "validated.tsv"
"""Common Voice's table of all its good clips, in whichever split. It is read after the tables of the splits."""


class Use(Enum):
    GIVEN = "It is the bundle's `manifest`."
    KNOWN = "Its name is that of a corpus's or a toolkit's table."
    GUESSED = "It is read if it names recordings and its form is clear."
    SPLIT_ALONE = "`manifest` is read in its place, but what it holds out stays held out."
    UNWANTED = "If it names recordings it stops the command, unless it is a plain list of one split."


class Table(NamedTuple):
    label: str
    """Its path from the project, and its key in `Survey.manifests`."""
    name: str
    """Its path from the bundle's folder. It is empty for a `manifest` that lies elsewhere."""
    location: Location
    use: Use
    split: str | None
    """What its name and its folders say."""
    partners: dict[str, str]
    """The label of each file that is read with it, by that file's name."""

    @property
    def is_beside(self) -> bool:
        return self.name.startswith("../")


def choose_tables(
    root: Location, options: AudioOptions, locate: Locator, found: list[Entry], folders: Folders
) -> tuple[list[Table], dict[str, Entry]]:
    """Return the bundle's `manifest` and the tables among the files that were `found`, with each label's entry."""

    def place(name: str) -> Location:
        return root.parent / name.removeprefix("../") if name.startswith("../") else root / name

    tables = []
    if options.manifest_path:
        label, given = options.manifest_path, locate(options.manifest_path)
        name = str(given).removeprefix(root.prefix) if str(given).startswith(root.prefix) else ""
        is_of_rejects = posixpath.basename(label) in ("invalidated.tsv", "other.tsv")
        tables.append(Table(label, name, given, Use.GIVEN, REJECTED if is_of_rejects else None, {}))
    spoken_for = {str(locate(path)) for path in locate.spoken_for if ("://" in path) == root.remote}
    for entry in found:
        name, is_known = entry.name, is_manifest(entry.name)
        split = options.usable_split(folders.split_of_table(name))
        if not options.manifest_path and not name.startswith("../"):
            use = Use.KNOWN if is_known else Use.GUESSED
        else:
            use = Use.SPLIT_ALONE if is_known and options.manifest_path else Use.UNWANTED
        is_spare = use is Use.SPLIT_ALONE and split in (None, TRAIN)
        if use is Use.KNOWN or not (is_spare or str(place(name)) in spoken_for):
            tables.append(Table(tidy(posixpath.join(options.path, name)), name, place(name), use, split, {}))

    by_place = {str(place(entry.name)): entry for entry in found}
    entries = {table.label: by_place[str(table.location)] for table in tables if table.use is not Use.GIVEN}
    for table in tables:
        for partner in partners_of(table.label):
            location = table.location.parent / partner
            listed = by_place.get(str(location)) or location.stat()
            if listed and not options.ignored.has_file(posixpath.join(posixpath.dirname(table.name), partner)):
                table.partners[partner] = posixpath.join(posixpath.dirname(table.label), partner)
                entries[table.partners[partner]] = listed
    partners = {str(table.location.parent / name) for table in tables for name in table.partners}
    tables = [table for table in tables if str(table.location) not in partners]
    _expect_kaldi_splits(tables)
    return sorted(tables, key=_reading_order), entries


def _reading_order(table: Table) -> tuple[bool, bool]:
    """Sort known tables first, since other files may use their ids, and lists of splits last, which may use any."""
    if table.use in (Use.GIVEN, Use.KNOWN):
        return False, posixpath.basename(table.name) == VALIDATED
    return True, table.split is not None


def _expect_kaldi_splits(tables: list[Table]) -> None:
    """Refuse a Kaldi folder such as `cv` or `rt03` beside `train`. It names no split, and is probably held out."""
    folders = [table for table in tables if table.use is Use.KNOWN and posixpath.basename(table.name) == WAV_SCP]
    if not any(table.split for table in folders):
        return
    for table in folders:
        folder = posixpath.dirname(table.name)
        if not table.split and posixpath.basename(folder) not in ("", "all", "full", "combined", "data"):
            raise UnreadError(
                f"{table.label} lies beside splits, and its folder is named for none. Put `train`, `dev` or `test` "
                f"at the end of that name. {to_leave_out(folder)}"
            )
