"""Reads the files that each describe one recording. No I/O."""

import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any, NamedTuple

from prep_assets.audio.names import extension, without_extension
from prep_assets.errors import CorruptError
from prep_assets.inputs.cells import RowConverter
from prep_assets.inputs.csv import TableReader
from prep_assets.inputs.json import Complain, as_uid, check_nesting, loads
from prep_assets.inputs.text import read_text
from prep_assets.records.accounting import UnreadError, ignore_setting, to_leave_out_all
from prep_assets.records.columns import LONGEST_WHOLE_SECONDS, Columns
from prep_assets.records.options import ManifestOptions
from prep_assets.records.owners import EXTENSIONS, FIELDS, STRUCTURED, Owners, ending_of, language_in
from prep_assets.records.record import SIDECAR, Record, finite_float, placed
from prep_assets.records.schema import PLAIN_TEXT_KEYS
from prep_assets.records.timed_text import Cue, is_lrc, lrc_cues, subtitle_cues
from prep_assets.records.words import share_found, words_in

MAX_SIDECAR_BYTES = 16 << 20

_SAMPLE_NUMBERS = re.compile(r"\A0 \d{4,} +")
_ALIGNED = re.compile(r"[\d.]+\s+[\d.]+\s|\[[\d:.,]+ --> ")

Sidecars = dict[str, bytes | None]
"""Files by name. One that is a link, or is over `MAX_SIDECAR_BYTES`, has no bytes."""


class Sidecar(NamedTuple):
    name: str
    suffix: str
    data: bytes | None


def sidecars_by_uid(files: Sidecars, owners: Owners) -> tuple[dict[str, list[Sidecar]], list[str]]:
    """Return the sidecars of each uid, and the names of the files that are none."""
    owned, spare = defaultdict[str, list[Sidecar]](list), []
    for name, data in sorted(files.items()):
        owner = owners.sidecar_of(name)
        if owner:
            for uid in owner.uids:
                owned[uid].append(Sidecar(name, owner.suffix, data))
        else:
            spare.append(name)
    return owned, spare


def read_sidecars(sidecars: list[Sidecar], schema: Columns, complain: Complain) -> dict[str, Any]:
    """Return the fields that a uid's sidecars give. A bad file raises `CorruptError`, and a doubt `UnreadError`."""
    fields: dict[str, Any] = {}
    texts: dict[str, tuple[Sidecar, str]] = {}
    timed_by: Sidecar | None = None
    for sidecar in sorted(sidecars, key=lambda each: EXTENSIONS.index(extension(each.name))):
        own = _read(sidecar, schema, complain)
        if own.get("text_segments") and timed_by:  # Whisper writes its cues in every format.
            if words_in(said_in(own["text_segments"])) != words_in(said_in(fields["text_segments"])):
                raise _rivals(timed_by, sidecar)
        elif own.get("text_segments") or extension(sidecar.name) in STRUCTURED:
            fields |= own
            timed_by = sidecar if own.get("text_segments") else timed_by
        else:
            for key, text in own.items():
                if texts.setdefault(key, (sidecar, text))[1] != text:
                    raise _rivals(texts[key][0], sidecar)
    if {"text", "lyrics"} <= texts.keys() and texts["text"][1] != texts["lyrics"][1]:
        raise _rivals(texts["lyrics"][0], texts["text"][0])
    if timed_by and "text" in texts and not has_words_of(fields["text_segments"], texts["text"][1]):
        raise _rivals(timed_by, texts["text"][0])
    if texts:
        fields |= schema.respell({key: text for key, (_, text) in texts.items()}, sidecars[0].name, complain) or {}
    if schema.time_unit == "samples" and (fields.get("offset") or fields.get("text_segments")):
        raise UnreadError(
            f"{sidecars[0].name} has times, and only a table may count samples. Give `manifest` a `path`."
        )
    cutting, others = schema.kept(fields)
    return cutting | others | ({"id": as_uid(fields["id"])} if as_uid(fields.get("id")) else {})


def sidecar_record(uid: str, fields: dict[str, Any]) -> Record:
    return placed(Record(uid, fields, layer=SIDECAR))


def lyrics_fields(lyrics: str, name: str, field: str = "lyrics") -> dict[str, Any]:
    return {"text_segments": lrc_cues(lyrics, name)} if is_lrc(lyrics) else {field: lyrics}


def _read(sidecar: Sidecar, schema: Columns, complain: Complain) -> dict[str, Any]:
    name, ending = sidecar.name, extension(sidecar.name)
    if sidecar.data is None:
        raise CorruptError(f"{name} is over {MAX_SIDECAR_BYTES >> 20} MiB, or is a link. Replace or remove it.")
    if ending in (".csv", ".tsv"):
        return {"text_segments": list(_table_cues(sidecar.data, name, schema))}
    text = io.StringIO(read_text(sidecar.data, name), newline=None).read()
    if ending == ".json":
        return _object_in(text, name, schema, complain)
    if ending in (".srt", ".vtt"):
        language = language_in(sidecar.suffix) if sidecar.suffix not in FIELDS else None
        cues = subtitle_cues(text, name)
        return {"text_segments": cues, **({"lang": language} if language else {})} if cues else {}
    text = text.strip()
    if ending == ".lrc":
        return lyrics_fields(text, name) if text else {}
    lines = text.splitlines()
    if lines and all(map(_ALIGNED.match, lines)) and (len(lines) > 1 or "\t" in text or "-->" in text):
        raise UnreadError(
            f"{name} has times before each line, and is no transcript. Give it the header `start`, `end`, `text` and "
            f"the ending .tsv. {to_leave_out_all(f'*{ending}')}"
        )
    field = "caption" if ending == ".caption" else FIELDS[sidecar.suffix]
    own_name = re.escape(posixpath.basename(without_extension(name)))
    text = re.sub(rf"\A{own_name}(\.\w+)?[|\t]\s*", "", text) if "|" in text or "\t" in text else text
    return lyrics_fields(_SAMPLE_NUMBERS.sub("", text), name, field) if text else {}


def _object_in(text: str, name: str, schema: Columns, complain: Complain) -> dict[str, Any]:
    try:
        value = loads(text)
        check_nesting(value)
    except ValueError as error:
        raise CorruptError(f"{name} is not JSON ({error}). Fix or remove it.") from error
    if not isinstance(value, dict):
        raise CorruptError(f'{name} is not one JSON object. Write it as {{"text": "..."}}.')
    complaints: list[str] = []
    fields = schema.respell(schema.line(value), name, complaints.append)
    if fields is None:
        raise CorruptError(f"{complaints[-1]}. Remove one.")
    for complaint in complaints:
        complain(complaint)
    return fields


def _table_cues(data: bytes, name: str, schema: Columns) -> Iterator[Cue]:
    """Read a table of one recording's cues. Whisper's has just these three columns, with whole milliseconds."""
    try:
        table = TableReader(io.BytesIO(data), name, PLAIN_TEXT_KEYS)
    except CorruptError as error:
        raise UnreadError(f"{error} {to_leave_out_all(f'*{name[-4:]}')}") from error
    lines, converter = list(table), RowConverter(table.headings, lambda _: None)
    is_whispers = (table.delimiter, table.headings) == ("\t", ["start", "end", "text"])
    if is_whispers and all(line.cells["start"].isdecimal() and line.cells["end"].isdecimal() for line in lines):
        is_long = any(int(line.cells["end"]) - int(line.cells["start"]) > LONGEST_WHOLE_SECONDS for line in lines)
        schema = schema.with_options(ManifestOptions(time_unit="milliseconds") if is_long else None)
    for line in lines:
        where = f"{name}, line {line.number}"
        if line.fault:
            raise CorruptError(f"{where} {line.fault}.")
        row = schema.respell(schema.line(converter.record(line.cells, where)), where, lambda _: None) or {}
        start, seconds = finite_float(row.get("offset")), finite_float(row.get("duration"))
        if start is None or seconds is None:
            raise CorruptError(f"{where} lacks a `start` or an `end`. Give both, in seconds.")
        said: Cue = {key: row[key] for key in ("text", "speaker") if key in row}
        yield {"start_s": start, "end_s": round(start + seconds, 6), **said}


def said_in(cues: Any) -> str:
    """Join the texts of `text_segments`, which are as a user wrote them and so may be of any type."""
    if not isinstance(cues, list):
        return ""
    return " ".join(str(cue.get("text") or "") for cue in cues if isinstance(cue, dict))


def has_words_of(cues: Any, text: str) -> bool:
    """Tell whether a text is only the cues without their times."""
    return share_found(text, said_in(cues)) >= 0.5


def _rivals(first: Sidecar, second: Sidecar) -> UnreadError:
    pattern = f"*{ending_of(second.name, second.suffix)}"
    unwanted = posixpath.join(posixpath.dirname(second.name), pattern) if fnmatch(first.name, pattern) else pattern
    return UnreadError(
        f"{first.name} and {second.name} give one recording different words. Leave out one of them, as by giving the "
        f"bundle {ignore_setting(unwanted)}."
    )
