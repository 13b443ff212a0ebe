"""Reads one table of a corpus of recordings, telling its form by its name and its first lines."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from prep_assets.audio.names import is_audio
from prep_assets.inputs.cells import RowConverter
from prep_assets.inputs.csv import TableReader
from prep_assets.inputs.formats import format_named, format_of, table_records
from prep_assets.inputs.json import Complain, Found, as_uid, objects
from prep_assets.records import kaldi, lists
from prep_assets.records.accounting import UnreadError, to_leave_out
from prep_assets.records.files import is_metadata
from prep_assets.records.options import ManifestOptions
from prep_assets.records.read import RecordReader
from prep_assets.records.schema import ID_KEYS, NAME_KEYS, name_in, tidy_name

Opener = Callable[[], AbstractContextManager[BinaryIO]]

_SUPERVISIONS = re.compile(r"supervisions(?=[^/]*\.json[^/]*$)")


def partners_of(path: str) -> list[str]:
    """Name the files beside a table that are read with it, if they exist."""
    name = posixpath.basename(path)
    if name == kaldi.WAV_SCP:
        return list(kaldi.PARTNERS)
    return [_SUPERVISIONS.sub("recordings", name)] if _SUPERVISIONS.search(name) else []


@dataclass(frozen=True)
class CorpusReader(RecordReader):
    is_recording: lists.IsRecording = bool
    """Tells whether a name may be that of one of the bundle's recordings."""
    options: ManifestOptions | None = None
    partners: Mapping[str, Opener] = field(default_factory=dict)
    """Those of `partners_of` that exist."""

    def list_format(self, file: BinaryIO) -> lists.ListFormat | None:
        """Return the columns of a list that has no header. It is None for a table of any other form."""
        return self._list_format(self._text_lines(file))

    def _list_format(self, lines: list[str]) -> lists.ListFormat | None:
        columns, delimiter = (self.options.columns, self.options.delimiter) if self.options else (None, None)
        is_stated = isinstance(columns, tuple) and self.options and self.options.path
        if not lines or (not is_stated and lists.has_header(lines, self.is_recording, self._name_keys)):
            return None
        delimiter = delimiter or lists.delimiter_of(lines, self.is_recording)
        if isinstance(columns, tuple):
            return lists.ListFormat(delimiter, columns)
        try:
            return lists.list_format(lines, self.label, delimiter, self.is_recording)
        except UnreadError as error:
            raise UnreadError(f"{error} {to_leave_out(self.label)}") from error

    def _text_lines(self, file: BinaryIO) -> list[str]:
        """Return the first lines of a table or a list, and nothing for JSON, Parquet or Kaldi's files."""
        is_other = format_named(self.label) in ("JSON", "JSON Lines") or format_of(file, self.label) == "Parquet"
        lines = [] if is_other or self._is_kaldi else lists.first_lines(file, self.label)
        return [] if lines and lines[0].startswith(("{", "[")) else lines

    @property
    def _name_keys(self) -> tuple[str, ...]:
        """A header has one of these."""
        renames = self.options.renames if self.options else {}
        return (*NAME_KEYS, *(theirs for ours, theirs in renames.items() if ours in NAME_KEYS))

    @property
    def _is_kaldi(self) -> bool:
        return posixpath.basename(self.label) == kaldi.WAV_SCP

    def _lines(self, file: BinaryIO, complain: Complain) -> Iterator[Found]:
        if self._is_kaldi:
            return self._utterances(file, complain)
        if self.partners:
            return self._supervisions(file, complain)
        lines = self._text_lines(file)
        format = self._list_format(lines)
        if format:
            return self._listed(file, format, complain)
        return self._rows(file, lines, complain) if lines else super()._lines(file, complain)

    def _rows(self, file: BinaryIO, lines: list[str], complain: Complain) -> Iterator[Found]:
        """Read a table below its header. `lines` are its first."""
        table = TableReader(file, self.label, self._name_keys, self.options.delimiter if self.options else None)
        names = self.schema.renamed(table.headings)
        if table.delimiter == "|" and lists.is_unquoted(lines, len(table.headings)):
            file.seek(0)
            return self._listed(file, lists.ListFormat("|", tuple(table.headings), has_header=True), complain)
        return table_records(table, self.label, complain, names=names)

    def _listed(self, file: BinaryIO, format: lists.ListFormat, complain: Complain) -> Iterator[Found]:
        converter = RowConverter(format.columns, complain, self.schema.renamed(format.columns))
        for where, cells in lists.list_records(file, self.label, format, complain):
            yield where, converter.record(dict.fromkeys(format.columns, "") | cells, where)

    def _utterances(self, file: BinaryIO, complain: Complain) -> Iterator[Found]:
        with ExitStack() as stack:
            files = {name: stack.enter_context(opener()) for name, opener in self.partners.items()}
            yield from kaldi.utterances(
                self.label.removesuffix(kaldi.WAV_SCP), {kaldi.WAV_SCP: file, **files}, complain
            )

    def _supervisions(self, file: BinaryIO, complain: Complain) -> Iterator[Found]:
        """Give each of Lhotse's supervisions its recording, as a cut has it."""
        ((name, opener),) = self.partners.items()
        with opener() as twin:
            lines = objects(twin, posixpath.join(posixpath.dirname(self.label), name), complain)
            recordings = {
                as_uid(line.get("id")): {key: line.get(key) for key in ("id", "sources", "transforms")}
                for _, line in lines
            }
        for where, line in objects(file, self.label, complain):
            recording = recordings.get(as_uid(line.get("recording_id")))
            if recording:
                yield where, {"recording": recording, "supervisions": [line]}
            else:
                complain(f"{where} names the recording {line.get('recording_id')!r:.100}, which {name} lacks")

    def _name(self, line: dict[str, Any]) -> tuple[str, str, str]:
        """The column that `columns` calls `file` comes first, or an audiofolder's `file_name`."""
        is_chosen = self.options and "file" in (self.options.columns or ())
        usual = ("file_name",) if is_metadata(self.label) else ()
        key, name = name_in(line, ("file",) if is_chosen else usual)
        if name:
            return key, tidy_name(name), tidy_name(name)
        key, name, path = super()._name(line)
        if path:
            return key, name, path
        for other, value in line.items():  # Beside a file, an `id` may only count the lines.
            if isinstance(value, str) and is_audio(value) and self.is_recording(value):
                return other, tidy_name(value), tidy_name(value)
        if not name or self.is_recording(name):
            return key, name, ""
        others = (name_in(line, (other,)) for other in ID_KEYS)  # A `name` may be the speaker's.
        return *next((each for each in others if each[1] and self.is_recording(each[1])), (key, name)), ""

    def _piped_lines(self, file: BinaryIO) -> list[str]:
        """Return nothing, since `_lines` has tried every delimiter already."""
        return []
