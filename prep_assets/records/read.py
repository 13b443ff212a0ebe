"""Reads a manifest, an overlay or a score table of any format into records. `names` turns their names into uids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

from prep_assets.audio.names import is_audio
from prep_assets.errors import CorruptError
from prep_assets.inputs.formats import format_named, format_of, is_json, read_records
from prep_assets.inputs.json import NOT_A_TIME, Complain, Found, Notice, as_uid, is_plain_lines, members
from prep_assets.records import lhotse, lists
from prep_assets.records.record import MANIFEST, Record, placed
from prep_assets.records.schema import AUDIO_KEYS, ID_KEYS, NAME_KEYS, PATH_KEYS, Schema, name_in, tidy_name

MOST_LEADING_FAULTS = 1000
"""A file that starts with this many bad lines is refused without reading the rest."""

_KEYS_TO_TELL = 64
_OWN_ID_KEYS = tuple(key for key in ID_KEYS if key != "name")
"""Beside a file, a `name` is more likely a title than an id."""
_EXPECTED = (
    "Expected records that name their recording, as `id`, `audio_filepath`, `file_name` or `path`, as JSON objects "
    'or as the rows of a file named .csv, .tsv or .parquet; one JSON object such as {"x.wav": {"text": "..."}}; or '
    "lines of `id|text`. If it is not about the recordings, move it, or name it in an `audio` bundle's `ignore`"
)


@dataclass(frozen=True)
class RecordReader:
    """Reads one file.

    A manifest lists recordings. A file of a higher `layer`, an overlay or a score table, only adds to what is listed.
    So a line there is named by its `id` if it has one, and the keys that name it are none of its fields.
    """

    label: str
    """What messages call the file. Its ending says the format."""
    schema: Schema
    layer: int = MANIFEST
    source: str = "manifest"
    look_ahead: int = 0
    """From how many lines a CSV file's decimal mark is learned before any is read."""

    def read(self, file: BinaryIO, complain: Complain) -> Iterator[Record]:
        """Yield every record. A bad line goes to `complain`. A file that cannot be read raises `CorruptError`."""
        if self._is_keyed(file):
            yield from self._by_key(self.label, members(file, self.label), complain)
            return
        for where, line in self._lines(file, complain):
            yield from self.of_line(where, line, complain)

    def read_usable(self, file: BinaryIO, complain: Complain) -> Iterator[Record]:
        """Yield the records of a manifest or an overlay. A file with none may well be the wrong file, and is refused.

        A manifest's bad line goes to `complain`. An overlay's raises `CorruptError`, since it may be the very
        correction that keeps a row out.
        """
        is_overlay = self.layer > MANIFEST
        is_found, faults = is_overlay and self._is_keyed(file), list[str]()

        def pass_on(complaint: str) -> None:
            complain(complaint)
            if not isinstance(complaint, Notice) and len(faults) < MOST_LEADING_FAULTS:
                faults.append(complaint)
            if not is_found and len(faults) == MOST_LEADING_FAULTS:
                raise self._unusable(faults)

        for record in self.read(file, pass_on):
            is_found = True
            if is_overlay and record.fault:
                pass_on(f"{record.where} names no stretch: {record.fault}")
            yield record
        if not is_found:
            raise self._unusable(faults)
        if is_overlay and faults:
            raise CorruptError(f"{faults[0]}. Fix or remove that line of the overlay.")

    def is_plain_lines(self, file: BinaryIO) -> bool:
        """Tell whether the file is JSON Lines just as it is stored, so that `of_line` can read any line alone."""
        if self.layer > MANIFEST:  # Its records keep their line numbers, for errors.
            return False
        if not is_json(file, self.label) or not is_plain_lines(file, self.label):
            return False
        return not self._is_keyed(file) and not self._piped_lines(file)

    def of_line(self, where: str, line: dict[str, Any], complain: Complain) -> Iterable[Record]:
        """Convert one line. Most give one record."""
        line = self.schema.line(line)
        if self.schema.lhotse == "supervisions" and lhotse.is_lhotse(line) and not name_in(line, PATH_KEYS)[1]:
            found = lhotse.supervisions(line, where, complain)
            return [record for each in found for record in self._of_lhotse(where, each, complain)]
        if self.schema.lhotse == "cuts" and lhotse.recording_names(line) and not name_in(line, AUDIO_KEYS)[1]:
            return self._of_lhotse(where, lhotse.whole_cut(line), complain)

        key, name, path = self._name(line)
        if not name and line and all(isinstance(value, dict) for value in line.values()):
            return self._by_key(where, line.items(), complain)
        if not name:
            complain(f"{where} has no usable `id`, `audio_filepath`, `file_name` or `path`")
            return ()
        own_id = name_in(line, _OWN_ID_KEYS)[1] if path else ""
        if self.layer > MANIFEST:
            del line[key]
        return self._record(where, name, line, complain, path, own_id)

    def _name(self, line: dict[str, Any]) -> tuple[str, str, str]:
        """Return the key that names a line's recording, that name, and the line's file if that counts."""
        if self.schema.is_named_by_id or self.layer > MANIFEST:
            key, name = name_in(line, ("id",))
            if name and self.layer > MANIFEST:
                return key, name, tidy_name(name_in(line, PATH_KEYS)[1])
            if name or "id" in line:
                return key, name, ""
        key, name = name_in(line, PATH_KEYS)
        if name:
            return key, tidy_name(name), tidy_name(name)
        return *name_in(line, (*ID_KEYS, "recording_id")), ""

    def _of_lhotse(self, where: str, flat: lhotse.FlatLine, complain: Complain) -> Iterable[Record]:
        file = flat.files[0]
        return self._record(
            where, file, self.schema.line(flat.fields), complain, file, name_in(flat.fields, _OWN_ID_KEYS)[1]
        )

    def _by_key(self, where: str, items: Iterable[tuple[str, Any]], complain: Complain) -> Iterator[Record]:
        for name, value in items:
            place = f"{where}: the value for {name!r}"
            if not as_uid(name):
                complain(f"{where} has an entry named {name!r}")
            elif isinstance(value, dict):
                yield from self._record(place, name, self.schema.line(value), complain, "")
            elif self.schema.bare_value:
                yield from self._record(place, name, {self.schema.bare_value: value}, complain, "")
            else:
                complain(f"{place} is not an object")

    def _record(
        self, where: str, name: str, line: dict[str, Any], complain: Complain, path: str, own_id: str = ""
    ) -> Iterable[Record]:
        if self.layer > MANIFEST and line.get("offset") == NOT_A_TIME:  # As pandas writes a line for a whole uid.
            del line["offset"]
        fields = self.schema.respell(line, where, complain)
        if fields is None:
            return ()
        record = Record(name, fields, path=path, id=own_id, layer=self.layer, source=self.source, where=where)
        placed(record)
        if record.is_stretch and self.layer > MANIFEST:
            for key in ("offset", "duration", "channel") if record.channels else ("offset", "duration"):
                fields.pop(key, None)
        return (record,)

    def _lines(self, file: BinaryIO, complain: Complain) -> Iterator[Found]:
        piped = self._piped_lines(file)
        if piped:
            return lists.list_records(file, self.label, lists.list_format(piped, self.label, "|", bool), complain)
        return read_records(file, self.label, complain, NAME_KEYS, look_ahead=self.look_ahead)

    def _piped_lines(self, file: BinaryIO) -> list[str]:
        """Return the first lines of a manifest that has bars between its cells and no header, or else nothing."""
        if self.layer > MANIFEST or format_named(self.label) not in ("CSV", None):
            return []
        lines = lists.first_lines(file, self.label) if format_of(file, self.label) != "Parquet" else []
        return lines if lists.is_piped(lines) and not lists.has_header(lines[:3], _is_like_a_name, NAME_KEYS) else []

    def _is_keyed(self, file: BinaryIO) -> bool:
        """Tell whether a file is one JSON object of fields by name, and not a list of records."""
        if format_of(file, self.label) not in (("JSON", "JSON Lines") if self.schema.bare_value else ("JSON",)):
            return False
        try:
            first = dict(islice(members(file, self.label), _KEYS_TO_TELL))
        except CorruptError:  # Several lines, an array, or a fault that reading it by line will report.
            return False
        finally:
            file.seek(0)
        return not (self._name(first)[1] or lhotse.is_lhotse(first))

    def _unusable(self, complaints: list[str]) -> CorruptError:
        cause = complaints[0] if complaints else "it is empty"
        return CorruptError(f"{self.label} has no usable record: {cause}. {_EXPECTED}.")


def _is_like_a_name(cell: str) -> bool:
    return is_audio(cell) or (" " not in cell and any(map(str.isdigit, cell)))
