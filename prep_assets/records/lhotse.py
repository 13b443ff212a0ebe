"""Reads Lhotse's cuts, supervisions and recordings. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prep_assets.inputs.json import Complain
from prep_assets.inputs.keys import value_at
from prep_assets.records.commands import Source, source_of
from prep_assets.records.record import finite_float
from prep_assets.records.schema import tidy_name

_STRUCTURE = frozenset(
    {
        "supervisions",
        "recording",
        "features",
        "custom",
        "type",
        "start",
        "alignment",
        "channel",
        "sources",
        "transforms",
    }
)
_CUT_TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut")
_TIME_DIGITS = 6
SHAR = "shar"
"""The key of a flat line whose sound is in the `recording` tar of its cuts' number, under the cut's id."""


class FlatLine(NamedTuple):
    """A cut or a supervision, as a flat line with an `offset`."""

    files: list[str]
    """The names of its recording: the path first, if there is one, and then the id."""
    fields: dict[str, Any]


def is_lhotse(line: dict[str, Any]) -> bool:
    is_cut = isinstance(line.get("supervisions"), list) or line.get("type") in _CUT_TYPES
    has_recording = isinstance(line.get("recording"), dict) or isinstance(line.get("sources"), list)
    return is_cut or has_recording or {"recording_id", "start", "duration"} <= line.keys()


def recording_names(line: dict[str, Any]) -> list[str]:
    """Return the path and the id of the recording that a cut, supervision or recording refers to."""
    recording = line.get("recording")
    sources = _sources(recording if isinstance(recording, dict) else line)
    path = sources[0].get("source") if len(sources) == 1 and sources[0].get("type") != "command" else None
    own_id = recording.get("id") if isinstance(recording, dict) else value_at(line, "recording_id")
    return [name for name in map(tidy_name, (path, own_id)) if name]


def whole_cut(line: dict[str, Any]) -> FlatLine:
    """Return a cut as one line. It has the text and language of its supervision, if it has exactly one."""
    fields = dict(line)
    if fields.get("offset") is None and value_at(line, "start") is not None:
        fields["offset"] = value_at(line, "start")
    match line.get("supervisions"):
        case [dict() as only]:
            fields = {key: only[key] for key in ("text", "language") if key in only} | fields
    return FlatLine(recording_names(line), fields)


def supervisions(line: dict[str, Any], where: str, complain: Complain) -> Iterator[FlatLine]:
    """Yield each supervision of a cut. A cut with none, a supervision and a recording each give themselves."""
    recording = line["recording"] if isinstance(line.get("recording"), dict) else line
    transforms = [each.get("name") if isinstance(each, dict) else each for each in _listed(recording.get("transforms"))]
    if "tracks" in line or line.get("type") == "PaddingCut" or any(name != "Resample" for name in transforms):
        complain(f"{where} is a mixed, padded or perturbed cut, whose sound is in no file (save its audio first)")
        return
    listed, start = line.get("supervisions") or [], finite_float(line.get("start", 0))
    if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
        complain(f"{where} has `supervisions` that are not a list of objects")
        return
    for own in listed or [{"start": 0, "duration": line.get("duration")}]:
        after = finite_float(own.get("start"))
        if start is None or after is None or "duration" not in own:
            complain(f"{where} lacks a `start` or a `duration` in seconds")
            continue
        try:
            files, sound = _sound(line, own, recording)
        except ValueError as error:
            complain(f"{where} has no one file that holds its sound: {error}")
        else:
            yield FlatLine(files, _flat(line) | _flat(own) | {"offset": round(start + after, _TIME_DIGITS)} | sound)


def _sound(cut: dict[str, Any], own: dict[str, Any], recording: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the names of a supervision's file, and the fields that say where in it. Raises `ValueError`.

    A recording numbers its channels across all of its sources, and a file from 0.
    """
    wanted, sources = _listed(cut.get("channel") if own.get("channel") is None else own["channel"]), _sources(recording)
    names = [*recording_names(cut), *recording_names(own)]
    if not sources and names:
        return names, {"channel": wanted} if wanted else {}
    heard: list[Source] = []
    for source in sources:
        channels = _listed(source.get("channels"))
        places = [place for place, channel in enumerate(channels) if channel in wanted or not wanted]
        if source.get("type") == "command" and places:
            heard.append(source_of(str(source.get("source"))))
        elif source.get("type") != "memory":
            path = tidy_name(cut.get("id") if source.get("type") == SHAR else source.get("source"))
            heard += [Source(path, place) for place in places] if channels else [Source(path)]
    files = {tidy_name(each.file) for each in heard}
    if len(files) != 1 or not all(files):
        raise ValueError(f"its channels are in {len(files)} files")
    picked = [each.channel for each in heard]
    fields: dict[str, Any] = {} if None in picked or not wanted else {"channel": picked}
    return list(files), fields | ({SHAR: True} if sources[0].get("type") == SHAR else {})


def _flat(line: dict[str, Any]) -> dict[str, Any]:
    custom = line["custom"] if isinstance(line.get("custom"), dict) else {}
    return custom | {key: value for key, value in line.items() if key not in _STRUCTURE and value is not None}


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _sources(recording: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for each in _listed(recording.get("sources")) if isinstance(each, dict)]
