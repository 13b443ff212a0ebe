"""Reads one table of an `audio` bundle, and gives each record its uid. A file that is no clear table stops here."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain, islice
from typing import BinaryIO

from prep_assets.audio.source import UnreadableError
from prep_assets.backends import Entry, Location
from prep_assets.errors import CorruptError
from prep_assets.inputs.json import Complain, as_uid
from prep_assets.kinds.audio.finder import Finder
from prep_assets.kinds.audio.tables import Table, Use
from prep_assets.records import files
from prep_assets.records.accounting import UnreadError, first_mention, manifest_setting, to_leave_out, unread_file
from prep_assets.records.columns import LONE_DURATION, Columns
from prep_assets.records.lhotse import SHAR
from prep_assets.records.names import Names, Target
from prep_assets.records.options import ManifestOptions
from prep_assets.records.record import Record, timed
from prep_assets.records.schema import tidy_name
from prep_assets.records.splits import REJECTED, is_wrapper, split_named
from prep_assets.records.tables import CorpusReader

_RECORDS_TO_TELL = 200
_SAYS = ("text", "caption", "text_segments", "speaker", "split")
_LATER_RECORD = re.compile(r"-sub\d+(?=(\.\w+)?$)")
"""NeMo stores a file once in a tar, and calls its later records `-sub1` and so on."""
_LINK = re.compile(r"^DUMMY\d*/")
"""VITS's lists reach the recordings through a link that each user makes."""


class TableRecords:
    def __init__(
        self,
        table: Table,
        entries: Mapping[str, Entry],
        schema: Columns,
        options: ManifestOptions | None,
        finder: Finder,
        root: Location,
    ) -> None:
        self.table, self._entry, self._finder, self._root = table, entries[table.label], finder, root
        self._options = options = options if options and options.path in (None, table.label) else None
        self._ignores_splits = schema.ignored.has_column("split")
        partners = {
            name: partial((table.location.parent / name).open, entries[label].version)
            for name, label in table.partners.items()
        }
        source = "manifest" if table.use is Use.GIVEN else table.name
        self._reader = CorpusReader(
            table.label,
            schema.with_options(options),
            source=source,
            is_recording=finder.may_have,
            options=options,
            partners=partners,
        )
        self.folder = "" if table.is_beside else posixpath.dirname(table.name)
        self.scope = finder.scope_of(table.name)
        self._rate_of = lru_cache(1024)(self._file_rate)

    def use(self) -> Use | None:
        """Decide a doubtful file by what it holds. None means that it is not about the recordings."""
        table, is_of_split = self.table, files.is_named_for_split(self.table.name)
        if table.use is Use.SPLIT_ALONE or table.use is Use.GIVEN or (table.use is Use.KNOWN and not is_of_split):
            return table.use
        with table.location.open_listed(self._entry) as file:
            line = 1 if table.use is Use.KNOWN else self._first_mention(file)
            if line is None:
                self._expect_no_list(file)
                return None
            return self._use_of(file, line)

    def _first_mention(self, file: BinaryIO) -> int | None:
        finder, label = self._finder, self.table.label
        if files.is_parquet(label):
            return 1
        line = first_mention(file, label, finder.leaves, takes_any=finder.has_archives)
        file.seek(0)
        return line

    def _expect_no_list(self, file: BinaryIO) -> None:
        """Refuse a file that names no recording, though its own name, such as `transcripts.txt`, says that it should.

        A list of a split, such as `test.txt`, passes if it names other audio files.
        """
        table = self.table
        if table.is_beside and not is_wrapper(self._root.name):
            return
        is_of_split = table.split and files.is_named_for_split(table.name)
        if not self._entry.size and files.is_named_for_words(table.name):
            raise UnreadError(f"{table.label} is empty, as a failed export leaves it. {to_leave_out(table.name)}")
        if files.is_telling(table.name) or (is_of_split and not first_mention(file, table.label, (), takes_any=True)):
            cause = f"{table.label} names no recording, though it is named as a list of them is"
            raise unread_file(table.label, table.name, cause)

    def _use_of(self, file: BinaryIO, line: int) -> Use | None:
        """Decide a file that names a recording on this line."""
        table, format = self.table, self._reader.list_format(file)

        def unread(cause: str) -> UnreadError:
            return UnreadError(f"{table.label}, line {line} names a recording, and {cause} {to_leave_out(table.name)}")

        try:
            head = list(islice(self._reader.read(file, lambda _: None), _RECORDS_TO_TELL))
        except UnreadError:
            raise
        except CorruptError as error:
            raise unread(f"it cannot be read: {error}") from error
        says = {key for record in head for key in _SAYS if record.fields.get(key)}
        is_of_split = files.is_named_for_split(table.name)
        if head and is_of_split and not says and (table.split or self._ignores_splits):
            return Use.SPLIT_ALONE if table.split else None
        if table.use is Use.KNOWN:
            return table.use
        if table.is_beside:
            raise unread("lies outside the bundle. To read it, set `path` to its folder.")
        if table.use is Use.UNWANTED:
            raise unread("is not the bundle's `manifest`. To read it, give it a bundle of its own.")
        is_named = is_of_split or files.is_named_for_words(table.name) or (self._options and self._options.columns)
        may_be_notes = format and format.delimiter != "|" and not is_named
        if not says or may_be_notes or files.is_named_for_other_words(table.name):
            remedy = "name it as `manifest`"
            if format and format.columns[1:]:
                remedy = manifest_setting(table.label, "[file, text]", format.delimiter)
            raise unread(f"nothing says what it is. To read it, {remedy}.")
        return Use.GUESSED

    def named(self, warn: Complain) -> Iterator[Record]:
        """Yield the records, which still have the names that their lines give."""
        table = self.table
        may_be_empty = table.use is not Use.GIVEN and (table.split or files.is_named_for_split(table.name))
        with table.location.open_listed(self._entry) as file:
            yield from (self._reader.read if may_be_empty else self._reader.read_usable)(file, warn)

    def placed(self, warn: Complain) -> Iterator[Record]:
        """Yield a record for each file or stretch. One whose file is absent goes to the part that it would be in."""
        finder, inside, records = self._finder, self._shared_from_above(), self.named(warn)
        head = list(islice(records, _RECORDS_TO_TELL))
        has_offsets = any(record.start for record in head)
        is_any_kept, is_any_found = not head, not head
        for record in chain(head, records):
            path, stretch = finder.split(self._path_of(record), self.folder)
            record.path = path
            if inside and _is_relative(path):
                if not path.startswith(inside):
                    continue
                path = finder.whole_path(path.removeprefix(inside))
            uids = self._find(path, record)
            is_any_kept, is_any_found = True, is_any_found or bool(uids)
            if len(uids) != 1:
                record.fields, record.candidates = {}, tuple(uids[:4])
                uids = [finder.expected(path, self.folder)]
            Target(uids[0], stretch).locate(record).part = finder.part_of(uids[0])
            duration = record.fields.pop(LONE_DURATION, None) if record.is_stretch else record.fields.get("duration")
            if has_offsets and duration not in (None, ""):
                record.fields["duration"] = duration
                timed(record, 0, duration)
            if self._options and self._options.time_unit == "samples" and record.fields:
                self._count_in_seconds(record)
            yield record
        label = self.table.label
        if not is_any_kept:
            raise CorruptError(
                f"{label} has no usable record: none of its paths starts with {inside}. Check `manifest`."
            )
        may_be_absent = self.table.split == REJECTED or (self.table.use is Use.KNOWN and self.table.split)
        if not (is_any_found or may_be_absent or self.table.use is Use.GIVEN or label.endswith(".trans.txt")):
            cause = f"{head[0].where} names {head[0].path!r:.100}, and no line of it names a recording of the bundle"
            raise unread_file(label, self.table.name, cause)

    def _path_of(self, record: Record) -> str:
        path = _LINK.sub("", tidy_name(record.uid))
        if record.fields.get(SHAR):
            tar = posixpath.basename(self.table.label).partition(".jsonl")[0].replace("cuts", "recording", 1)
            return f"{tar}/{path}"
        return _LATER_RECORD.sub("", path) if "shard_id" in record.fields and self._finder.has_archives else path

    def _find(self, path: str, record: Record) -> list[str]:
        uids = self._finder.find(path, self.folder, self.scope)
        shard = as_uid(record.fields.get("shard_id"))
        if not uids and shard:
            return self._finder.find_in_shard(record.path, shard, self.scope)
        reaches_further = self.scope and not files.is_metadata(self.table.name)
        if not uids and reaches_further and ("/" in path or self.table.use is Use.GIVEN):
            uids = self._finder.find(path, self.folder)
        return self._in_own_split(uids or self._finder.find_in_tars(path))

    def targets(self, name: str, by_id: Names) -> list[Target]:
        """Return what a line of a plain list may mean."""
        found = self._finder.targets(name, by_id, self.folder, self.scope)
        found = found or list(map(Target, self._finder.find_in_tars(tidy_name(name))))
        uids = self._in_own_split([target.uid for target in found])
        return [target for target in found if target.uid in uids]

    def _in_own_split(self, uids: list[str]) -> list[str]:
        """In `test.txt`, `1` means `test/1` and not `train/1`."""
        if len(uids) < 2 or not self.table.split:
            return uids
        return [uid for uid in uids if self.table.split in map(split_named, uid.split("/")[:-1])] or uids

    def _count_in_seconds(self, record: Record) -> None:
        assert self._options
        stated = record.fields.get("sample_rate") or record.fields.get("sampling_rate")
        rate = self._options.sample_rate or (stated if isinstance(stated, int) else self._rate_of(record.uid))
        for key in ("offset", "duration"):
            if isinstance(record.fields.get(key), int | float):
                record.fields[key] /= rate
        if record.start is not None and not record.fault and "offset" in record.fields:
            timed(record, record.fields["offset"], record.fields.get("duration"))

    def _file_rate(self, uid: str) -> int:
        from prep_assets.audio.decode import open_audio

        name = self._finder.files.get(uid)
        if name is None:
            raise UnreadError(f"{self.table.label} counts the samples of {uid}. Give `manifest` their `sample_rate`.")
        try:
            with open_audio(self._root / name, self._finder.entries[name].version) as audio:
                return audio.rate
        except UnreadableError:
            return 1  # Building drops the file, and says why.

    def _shared_from_above(self) -> str:
        """Return the bundle's path from the table's folder, if the table lies above it and its paths start there.

        The records of other folders are then not this bundle's, though their files may have the same names. The first
        line that is about this bundle tells.
        """
        finder, above = self._finder, self.table.location.parent
        inside = finder.path_from(above)
        if not inside:
            return ""
        paths = (tidy_name(record.uid) for record in self.named(lambda _: None))
        for number, path in enumerate(filter(_is_relative, paths)):
            if path.startswith(inside):
                return "" if finder.has(path) else inside
            if finder.has(path):
                if not (above / path).stat():
                    return ""
            elif not number and "/" in path and files.is_metadata(self.table.label) and (above / path).stat():
                return inside
        return ""


def _is_relative(path: str) -> bool:
    """Tell whether a path leads down from some folder, and not from a root, a drive, a bucket or further up."""
    return not re.match(r"/|\.\.|\w+:/", path)
