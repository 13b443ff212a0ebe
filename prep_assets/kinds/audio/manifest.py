"""Reads all the tables and overlays of an `audio` bundle as one stream of records, each with its uid and its part."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from prep_assets.backends import Location
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.json import Complain, Notice
from prep_assets.kinds.audio.finder import Finder
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.survey import AudioSurvey
from prep_assets.kinds.audio.table_records import TableRecords
from prep_assets.kinds.audio.tables import VALIDATED, Use
from prep_assets.records.accounting import UnreadError, leaf_key, to_leave_out
from prep_assets.records.columns import Columns, split_of_value
from prep_assets.records.files import is_metadata
from prep_assets.records.folders import folders_above
from prep_assets.records.join import ids_of, targets_in
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.names import AmbiguousNameError, Names, Target
from prep_assets.records.record import Record, Stretch
from prep_assets.records.splits import REJECTED, TRAIN, settled

UNLISTED = "unlisted"
"""The `fault` of a placeholder record, for a file that is missing from the tables of its folder."""

_Row = tuple[str, Stretch | None]


class CorpusRecords:
    """One pass over a bundle's tables. It keeps a few names for each recording or stretch in memory, and no text."""

    def __init__(
        self, root: Location, options: AudioOptions, survey: AudioSurvey, schema: Columns, warn: Complain
    ) -> None:
        self._survey, self._warn, self._has_manifest = survey, warn, bool(options.manifest_path)
        self._finder = Finder(root, survey.parts, options.parts)
        self._tables = [
            TableRecords(table, survey.manifests, schema, options.manifest, self._finder, root)
            for table in survey.tables
        ]
        self.unread: list[str] = []
        """The files that turn out not to be about the recordings, by their paths from the bundle."""
        self._listed: set[str] = set()
        self._in_splits: set[str] = set()
        self._divided: set[str] = set()
        """The folders of the recordings in a plain list for training. Of those, one that is in no list is left out."""
        self._texts: dict[_Row, tuple[int, str]] = {}
        """The hash of each row's text, and the table that gave it."""
        self._with_ids = defaultdict[str, list[Record]](list)
        self._held_out_speakers: set[str] = set()
        self._covered: set[str] = set()
        """The folders in which a file is used only if a table lists it. A final slash takes in the folders below."""

    def read(self, overlays: Sequence[ManifestFile] = ()) -> Iterator[Record]:
        lists = []
        for table in self._tables:
            use = table.use()
            if use is Use.SPLIT_ALONE:
                lists.append(table)
            elif use:
                yield from self._of_table(table, has_rivals=len(self._tables) > 1, has_overlays=bool(overlays))
            elif not table.table.is_beside:
                self.unread.append(table.table.name)
        if self.unread:
            names = abbreviate(self.unread, 3)
            self._warn(Notice(f"{len(self.unread):,} files say nothing of the recordings, and are not read: {names}"))
        pairs = (targets_in(uid, {"names": ids_of(uid, own)}) for uid, own in self._with_ids.items())
        by_id = Names((), (pair for own in pairs for pair in own))
        for table in lists:
            yield from self._of_list(table, by_id)
        yield from self._unlisted()
        for overlay in overlays:
            for record in overlay.records(self._warn):
                yield self._placed_overlay(record, by_id)

    def _of_table(self, records: TableRecords, *, has_rivals: bool, has_overlays: bool) -> Iterator[Record]:
        table = records.table
        keys = set[str]()
        stands_for_folders = table.use is Use.KNOWN or table.split == TRAIN
        for record in records.placed(self._warn):
            if table.split == REJECTED and not record.fields:
                continue  # Its file may well have been deleted.
            if table.split and record.fields:
                said = split_of_value(record.fields.get("split"))
                if settled(said, table.split) != said:
                    record.fields["split"] = settled(said, table.split)
            if has_rivals or "caption" in record.fields:
                self._compare(record, table.name or table.label)
            if has_rivals and record.id and not record.id.isdecimal():
                self._finder.leaves.add(leaf_key(record.id))
            if (has_rivals or has_overlays) and (record.id or record.is_stretch):
                self._with_ids[record.uid].append(replace(record, fields={"duration": record.fields.get("duration")}))
            self._keep_speakers_apart(record, is_spare=posixpath.basename(table.name) == VALIDATED)
            self._listed.add(record.uid)
            keys.update(record.fields)
            if "split" in record.fields:
                self._in_splits.add(record.uid)
            if record.fields.get("split") == REJECTED:  # The store keeps no words of what is in no row.
                record.fields = {key: record.fields[key] for key in ("split", "speaker") if key in record.fields}
            if stands_for_folders or "text" in record.fields:
                self._covered.update([posixpath.dirname(record.uid), f"{records.folder}/"])
            yield record
        if keys and is_metadata(table.label) and keys.isdisjoint(("text", "caption", "text_segments")):
            columns = abbreviate(sorted(keys))
            remedy = f"If one of {columns} holds it, name that in `manifest.columns`"
            self._warn(Notice(f"{table.label} gives no text. {remedy}"))

    def _compare(self, record: Record, name: str) -> None:
        """Refuse a second text for a row. Within one table that is mostly left to be counted as an invalid line."""
        row, text = _row_of(record), record.fields.get("text")
        if not text:
            self._texts.setdefault(row, (0, ""))
            return
        earlier, giver = self._texts.get(row, (0, ""))
        self._texts[row] = own = hash(" ".join(text.split())), name
        if giver and earlier != own[0] and (giver != name or "caption" in record.fields):
            raise UnreadError(
                f"{record.where} gives {Target(*row)} another text than {giver} has given it. Keep one of them. "
                f"{to_leave_out(name)}"
            )

    def _keep_speakers_apart(self, record: Record, *, is_spare: bool) -> None:
        """Common Voice's splits share no speaker, so a clip that is in none of them trains only if its speaker may."""
        speaker, split = record.fields.get("speaker"), split_of_value(record.fields.get("split"))
        if speaker and split not in (None, TRAIN, REJECTED):
            self._held_out_speakers.add(speaker)
        elif is_spare and record.uid not in self._listed and speaker in self._held_out_speakers:
            record.fields["split"] = REJECTED

    def _of_list(self, records: TableRecords, by_id: Names) -> Iterator[Record]:
        """Yield records that say no more than the split that a table is named for."""
        table, finder = records.table, self._finder
        is_own = not (table.is_beside or self._has_manifest or table.split == REJECTED)
        for line in records.named(self._warn):
            targets = records.targets(line.uid, by_id)
            if not targets and is_own and table.split != TRAIN and leaf_key(line.uid) in finder.leaves:
                raise UnreadError(
                    f"{line.where} names {line.uid!r:.100}, which is no recording, though one has nearly that name and "
                    f"would be trained on. Correct or remove the line. {to_leave_out(table.name)}"
                )
            if not targets and is_own:
                self._warn(f"{line.where} names {line.uid!r:.100}, which is no recording of the bundle")
            if len(targets) > 1 and table.split == TRAIN:  # A list that holds out takes all that a name may mean.
                continue
            for uid, stretch in targets:
                if self._has_manifest and uid not in self._listed:
                    continue
                record = Record(uid, {"split": line.fields.get("split", table.split)}, source=table.name)
                stretch = stretch or (line.stretch if line.is_stretch else None)
                record.part = finder.part_of(uid)
                yield Target(uid, stretch if (uid, stretch) in self._texts else None).locate(record)
                self._listed.add(uid)
                self._in_splits.add(uid)
                if table.split == TRAIN and is_own:
                    self._divided.add(posixpath.dirname(uid))

    def _unlisted(self) -> Iterator[Record]:
        """Yield a record for each file that the tables of its folder leave out."""
        if self._has_manifest or not (self._covered or self._divided):
            return
        for uid in self._finder.files:
            folder = posixpath.dirname(uid)
            is_left_out = folder in self._divided and uid not in self._in_splits
            if not (is_left_out or uid in self._listed or uid in self._survey.described):
                is_left_out = not self._covered.isdisjoint((folder, *(f"{each}/" for each in folders_above(uid))))
            if is_left_out:
                yield Record(uid, {}, fault=UNLISTED, source=UNLISTED, part=self._finder.part_of(uid))

    def _placed_overlay(self, record: Record, by_id: Names) -> Record:
        """Look up an overlay's line by its id and its file. One that names no recording is counted as such."""
        targets = self._finder.targets(record.uid, by_id)
        of_file = self._finder.targets(record.path, by_id) if record.path else []
        agreed = [target for target in targets if target.uid in {each.uid for each in of_file}]
        targets = agreed or [*targets, *of_file]
        if len(targets) > 1:
            raise CorruptError(f"{record.where}: {AmbiguousNameError(record.uid, targets)}")
        if targets:
            record.part = self._finder.part_of(targets[0].uid)
            targets[0].locate(record)
        return record


def _row_of(record: Record) -> _Row:
    return record.uid, record.stretch if record.is_stretch else None
