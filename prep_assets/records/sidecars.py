"""Finds and reads the files that each describe one recording: beside it, or in a folder such as `txt`. No I/O."""

import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from prep_assets.audio.names import extension, uid_of, without_extension
from prep_assets.errors import CorruptError
from prep_assets.inputs.cells import RowConverter
from prep_assets.inputs.csv import TableReader
from prep_assets.inputs.json import Complain, check_nesting, loads
from prep_assets.inputs.languages import language_code
from prep_assets.inputs.text import read_text
from prep_assets.records.accounting import UnreadError, ignore_setting, to_leave_out
from prep_assets.records.columns import LONGEST_WHOLE_SECONDS, Columns, ManifestOptions, words_in
from prep_assets.records.record import SIDECAR, Record, finite_float, placed
from prep_assets.records.timed_text import Cue, is_lrc, lrc_cues, subtitle_cues

MAX_SIDECAR_BYTES = 16 << 20

STRUCTURED = (".json", ".srt", ".vtt", ".lrc", ".tsv", ".csv")
"""The extensions of sidecars that may give times. Of several that do, the first counts: Whisper writes them all."""
EXTENSIONS = (*STRUCTURED, ".txt", ".lab", ".caption")
_FIELDS = {
    **dict.fromkeys(("", "text", "transcript", "transcription"), "text"),
    "normalized": "normalized_text",
    "original": "raw_text",
    "lyrics": "lyrics",
    **dict.fromkeys(("prompt", "caption"), "caption"),
}
"""What a text file gives, by what follows its recording's name: `a.normalized.txt`, `a_lyrics.txt`."""
_TEXT_FOLDER = re.compile(
    r"txt|text|trans(?!lat)|script|^labs?$|label|lyric|^sub(s|titles?)?$|srt|vtt|lrc|caption|prompt|json|stt|asr",
    re.IGNORECASE,
)
_MICROPHONE = re.compile(r"_mic\d$")
_SEPARATOR = re.compile(r"[._ -]")
_SAMPLE_NUMBERS = re.compile(r"\A0 \d{4,} +")
_ALIGNED = re.compile(r"[\d.]+\s+[\d.]+\s")

Sidecars = dict[str, bytes | None]
"""Files by name. One that is a link, or is over `MAX_SIDECAR_BYTES`, has no bytes."""


class Owner(NamedTuple):
    uids: list[str]
    """Several only if they are of one utterance, as VCTK's `_mic1` and `_mic2` are."""
    suffix: str
    """What its name has besides the recording's name and the extension, in lower case."""


class Owners:
    """Finds the recording that a file is named after. Among a part's uids it finds what it does among all.

    In an archive, `x.json` is shared by all that have its WebDataset key, such as `x.left` and `x.right`.
    """

    def __init__(self, uids: Collection[str], *, is_archive: bool = False) -> None:
        self._uids, self._is_archive = uids, is_archive

    def of(self, name: str) -> Owner | None:
        """Return the owner of a file that `is_read` may or may not know."""
        stem = without_extension(name)
        if stem in self._uids:
            return Owner([stem], "")
        folder, slash, leaf = stem.rpartition("/")
        ends = [len(leaf), *[found.start() for found in _SEPARATOR.finditer(leaf)][:-4:-1]]
        for end in ends:
            uids = self._find(folder + slash + uid_of(leaf[:end]))
            if uids:
                return Owner(uids, leaf[end + 1 :].lower())
        return None

    def sidecar_of(self, name: str) -> Owner | None:
        owner = self.of(name) if extension(name) in EXTENSIONS else None
        return owner if owner and _is_read(name, owner.suffix) else None

    def _find(self, stem: str) -> list[str]:
        found = [stem] if stem in self._uids else self._shared.get(stem, [])
        steps = stem.split("/")
        for place in reversed(range(len(steps) - 1)):
            if not found and _TEXT_FOLDER.search(steps[place]):
                found = self._parallel.get("/".join(steps[:place] + steps[place + 1 :]), [])
                found = found if len({_MICROPHONE.sub("", uid) for uid in found}) == 1 else []
        return found

    @cached_property
    def _shared(self) -> dict[str, list[str]]:
        shared = defaultdict(list)
        for uid in self._uids:
            folder, slash, leaf = uid.rpartition("/")
            key = folder + slash + _MICROPHONE.sub("", leaf.partition(".")[0] if self._is_archive else leaf)
            if key != uid:
                shared[key].append(uid)
        return shared

    @cached_property
    def _parallel(self) -> dict[str, list[str]]:
        """The uids by their paths: whole, less any one folder, and less all of them."""
        by_path = defaultdict(list)
        for uid in self._uids:
            for *folders, leaf in (each.split("/") for each in {uid, _MICROPHONE.sub("", uid)}):
                shorter = (folders[:place] + folders[place + 1 :] for place in range(len(folders) + 1))
                for path in {leaf, *("/".join([*steps, leaf]) for steps in shorter)}:
                    by_path[path].append(uid)
        return by_path


def is_text_folder(name: str) -> bool:
    return _TEXT_FOLDER.search(name) is not None


def _is_read(name: str, suffix: str) -> bool:
    ending = extension(name)
    if ending in (".srt", ".vtt", ".lrc"):
        return suffix in _FIELDS or _language_in(suffix) is not None
    return suffix in _FIELDS if ending == ".txt" else not suffix


def _language_in(suffix: str) -> str | None:
    """Return the language of subtitles, from a name such as `talk.en-US.vtt`."""
    return suffix.removesuffix("-orig") if language_code(suffix.partition("-")[0]) else None


def unread_sidecars(names: list[str], suffix: str, where: str) -> UnreadError:
    """Say what to do with some files that are named after recordings, and are no sidecars that can be read."""
    ending = posixpath.basename(names[0])[-len(suffix) - bool(suffix) - len(extension(names[0])) :]
    folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
    pattern = f"*{ending}" if suffix or extension(names[0]) not in EXTENSIONS else posixpath.join(folder, f"*{ending}")
    more = f", as are {len(names) - 1:,} more" if len(names) > 1 else ""
    return UnreadError(
        f"{posixpath.normpath(posixpath.join(where, names[0]))} is named after a recording{more}, and is not read. A "
        "transcript is read from `name.txt`, beside `name.wav` or in a parallel folder called `txt`, inside the "
        f"bundle's `path`. If such files are not wanted, give the bundle {ignore_setting(pattern)}."
    )


class Sidecar(NamedTuple):
    name: str
    suffix: str
    data: bytes | None


def sidecars_by_uid(files: Sidecars, owners: Owners) -> tuple[dict[str, list[Sidecar]], list[str]]:
    """Return the sidecars of each uid, and the names of the files that are none."""
    owned, spare = defaultdict[str, list[Sidecar]](list), []
    for name, data in sorted(files.items()):
        owner = owners.sidecar_of(name)
        for uid in owner.uids if owner else ():
            owned[uid].append(Sidecar(name, owner.suffix if owner else "", data))
        if not owner:
            spare.append(name)
    return owned, spare


def read_sidecars(sidecars: list[Sidecar], schema: Columns, complain: Complain) -> dict[str, Any]:
    """Return the fields that a uid's sidecars give. A bad file raises `CorruptError`, and a doubt `UnreadError`."""
    fields: dict[str, Any] = {}
    texts: dict[str, tuple[str, str]] = {}
    timed_by: Sidecar | None = None
    for sidecar in sorted(sidecars, key=lambda each: EXTENSIONS.index(extension(each.name))):
        for key, value in _read(sidecar, schema, complain).items():
            if key == "text_segments" and timed_by:
                if extension(timed_by.name) == extension(sidecar.name):
                    raise _rivals(timed_by.name, sidecar.name)
            elif key == "text_segments" or extension(sidecar.name) in STRUCTURED:
                fields[key] = value
                timed_by = sidecar if key == "text_segments" and value else timed_by
            elif texts.setdefault(key, (sidecar.name, value))[1] != value:
                raise _rivals(texts[key][0], sidecar.name)
    if {"text", "lyrics"} <= texts.keys() and texts["text"][1] != texts["lyrics"][1]:
        raise _rivals(texts["lyrics"][0], texts["text"][0])
    if timed_by and "text" in texts and not _has_words_of(fields["text_segments"], texts["text"][1]):
        raise _rivals(timed_by.name, texts["text"][0])
    if texts:
        fields |= schema.respell({key: value for key, (_, value) in texts.items()}, sidecars[0].name, complain) or {}
    if timed_by:
        fields.pop("raw_text", None)
    if schema.time_unit == "samples" and (fields.get("offset") or fields.get("text_segments")):
        raise UnreadError(
            f"{sidecars[0].name} has times, and only a table may count samples. Give `manifest` a `path`."
        )
    cutting, others = schema.kept(fields)
    return cutting | others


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
        language = _language_in(sidecar.suffix) if sidecar.suffix not in _FIELDS else None
        cues = subtitle_cues(text, name)
        return {"text_segments": cues, **({"lang": language} if language else {})} if cues else {}
    text = text.strip()
    if ending == ".lrc":
        return lyrics_fields(text, name) if text else {}
    lines = text.splitlines()
    if lines and all(map(_ALIGNED.match, lines)) and (len(lines) > 1 or "\t" in text):
        raise UnreadError(
            f"{name} has times before each line, and is no transcript. Give it the header `start`, `end`, `text` and "
            f"the ending .tsv. If such files are not wanted, give the bundle {ignore_setting(f'*{ending}')}."
        )
    field = "caption" if ending == ".caption" else _FIELDS[sidecar.suffix]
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
        table = TableReader(io.BytesIO(data), name, ["text", "transcript", "transcription", "sentence", "lyrics"])
    except CorruptError as error:
        raise UnreadError(
            f"{error} If such files are not wanted, give the bundle {ignore_setting('*' + name[-4:])}."
        ) from error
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


def _has_words_of(cues: list[Mapping[str, Any]], text: str) -> bool:
    """Tell whether a text is only the cues without their times."""
    said = {word for cue in cues if isinstance(cue, dict) for word in words_in(str(cue.get("text")).casefold())}
    words = words_in(text.casefold())
    return 2 * sum(word in said for word in words) >= len(words)


def _rivals(first: str, second: str) -> UnreadError:
    return UnreadError(f"{first} and {second} give one recording different words. Keep one. {to_leave_out(second)}")
