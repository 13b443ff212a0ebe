"""Reads a Kaldi data folder as flat lines: one for each utterance."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from prep_assets.inputs.json import Complain, Found
from prep_assets.inputs.text import text_lines
from prep_assets.records.commands import Source, source_of
from prep_assets.records.record import finite_float

WAV_SCP = "wav.scp"
PARTNERS = ("text", "segments", "utt2spk", "utt2lang")
"""The files beside `wav.scp` that are read. The others follow from these, or describe features."""
_FIELDS = {"text": "text", "utt2spk": "speaker", "utt2lang": "lang"}

_Entries = dict[str, tuple[str, str]]
"""By a line's first word: where the line is, and the rest of it."""


def utterances(folder: str, files: Mapping[str, BinaryIO], complain: Complain) -> Iterator[Found]:
    """`files` has `wav.scp` and any of its `PARTNERS`. `folder`, with its slash, is what messages put before those."""
    tables = {name: _entries(file, folder + name, complain) for name, file in files.items()}
    sources = dict(_sources(tables[WAV_SCP], complain))
    listed = tables.get("segments", tables[WAV_SCP])
    for utterance, (where, rest) in listed.items():
        recording, times = utterance, dict[str, Any]()
        if "segments" in tables:
            recording, *cells = rest.split() or [""]
            times = _times(cells)
        if recording not in tables[WAV_SCP]:
            complain(f"{where} names the recording {recording!r:.100}, which {WAV_SCP} lacks")
        elif "segments" in tables and not times:
            complain(f"{where} is not `utterance recording start end`")
        elif "text" in tables and utterance not in tables["text"]:
            complain(f"{where} names {utterance!r:.100}, which has no line in {folder}text")
        elif recording in sources:
            file, channel = sources[recording]
            own = {field: tables[name].get(utterance, ("", ""))[1] for name, field in _FIELDS.items() if name in tables}
            if own.get("speaker") == utterance:  # So Kaldi says that the speaker is not known.
                del own["speaker"]
            line = {"audio_filepath": file, "id": utterance, "channel": channel, **own, **times}
            yield where, {key: value for key, value in line.items() if value not in (None, "")}
    for utterance, (where, _) in tables.get("text", {}).items():
        if utterance not in listed:
            complain(f"{where} names {utterance!r:.100}, which {'segments' if 'segments' in tables else WAV_SCP} lacks")


def _entries(file: BinaryIO, label: str, complain: Complain) -> _Entries:
    entries: _Entries = {}
    for where, line in text_lines(file, label, complain):
        key, rest = [*line.split(None, 1), ""][:2]
        if entries.setdefault(key, (where, rest))[1] != rest:
            complain(f"{where} gives {key!r:.100} again, and differs from {entries[key][0]}")
    return entries


def _sources(entries: _Entries, complain: Complain) -> Iterator[tuple[str, Source]]:
    for recording, (where, value) in entries.items():
        try:
            yield recording, source_of(value) if value.endswith("|") else Source(value)
        except ValueError as error:
            complain(f"{where} is a command whose sound is in no file, since {error} (save its audio first)")


def _times(cells: list[str]) -> dict[str, Any]:
    """Read `start end`, and the channel that may follow. An end of -1 is the end of the recording."""
    start, end = map(finite_float, [*cells, None, None][:2])
    if start is None or end is None or len(cells) > 3 or not all(map(str.isdecimal, cells[2:])):
        return {}
    channel = {"channel": int(cells[2])} if cells[2:] else {}
    return {"offset": start, "duration": None if end == -1 else round(end - start, 6), **channel}
