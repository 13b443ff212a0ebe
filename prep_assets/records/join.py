"""The one join: lays the records of a uid over each other, and gives each of its rows its fields. No I/O.

A later source overrides an earlier one: the bundle's `fields`, tags, sidecars, the manifest, each overlay. Within
one source, a line for a stretch overrides a line for the whole uid.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from prep_assets.errors import CorruptError, abbreviate
from prep_assets.records.columns import captions_in, one_or_all, split_of_value
from prep_assets.records.names import RowTimes, Target, may_be_one_file, split_stretch, stem_of
from prep_assets.records.record import END_SLACK_S, MANIFEST, SIDECAR, Record, Stretch, placed, timed
from prep_assets.records.splits import strictest
from prep_assets.store.exclusions import whole_of

Fields = dict[str, Any]

_TEXTS = ("text", "lyrics", "raw_text")
_TIMES = ("offset", "duration", "text_segments")
_NEARLY_WHOLE_S = 0.5


def by_uid(records: Iterable[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for record in records:
        found[record.uid].append(record)
    return dict(found)


def rival_paths(lines: Sequence[Record]) -> list[str]:
    """Return the paths by which a manifest's lines name one uid, if they may well be about different files."""
    paths = sorted({line.path or line.uid for line in lines}) if len(lines) > 1 else []
    if len(paths) < 2:
        return []
    longest = max(paths, key=lambda path: path.count("/"))
    extensions = {path.removeprefix(stem_of(path)).lower() for path in paths} - {""}
    is_one_file = len(extensions) < 2 and all(may_be_one_file(path, longest) for path in paths)
    has_repeats = len({line.stretch for line in lines}) < len(lines)
    return paths if has_repeats or not is_one_file else []


def ids_of(uid: str, records: Sequence[Record]) -> list[tuple[str, float | None, float | None, tuple[int, ...]]]:
    """List the ids that a manifest gave a uid or its stretches. They go into the uid's facts, as `names`."""
    if not any(record.id for record in records):
        return []
    lines = with_first_stretch([record for record in records if record.layer == MANIFEST])
    return [(line.id, line.start, line.end, line.channels) for line in lines if line.id not in ("", uid)]


def targets_in(uid: str, facts: Mapping[str, Any]) -> Iterator[tuple[str, Target]]:
    """Yield each id among a uid's facts, with what it is the id of. A stretch that is a uid is given as its file's."""
    for name, start, end, channels in facts.get("names", ()):
        is_own_uid = start is None or uid != whole_of(uid)
        yield name, split_stretch(uid) if is_own_uid else Target(uid, Stretch(start, end, tuple(channels)))


def with_first_stretch(lines: list[Record]) -> list[Record]:
    """Return a uid's manifest lines. Beside stretches, one with only a `duration` starts at 0, as NeMo writes it."""
    if len(lines) < 2 or not any(line.is_stretch for line in lines):
        return lines
    return [
        line
        if line.is_stretch or line.fields.get("duration") in (None, "")
        else timed(replace(line), 0, line.fields["duration"])
        for line in lines
    ]


def combined(records: Sequence[Record]) -> list[Record]:
    """Make one line of all that a corpus's tables say of one row of a uid, and pass its other records on.

    Every caption is kept, and the strictest split holds, also if a line for the whole recording gives it.
    """
    lines = [record for record in records if record.layer == MANIFEST]
    if len(lines) < 2:
        return list(records)
    rows = defaultdict[tuple[bool, Stretch, str], list[Record]](list)
    for line in with_first_stretch(lines):
        rows[line.is_stretch, line.stretch, line.fault].append(line)
    wholes = [line for own in rows.values() for line in own if not line.is_stretch]
    joined = []
    for own in rows.values():
        captions = [caption for line in own for caption in captions_in(line.fields.get("caption"))]
        written = (line.fields["split"] for line in (*own, *wholes) if "split" in line.fields)
        splits = {split_of_value(value): value for value in written}
        fields = merged(own) | ({"caption": one_or_all(captions)} if captions else {})
        if splits:
            fields["split"] = splits[strictest(splits)]
        path = next((line.path for line in own if line.path), "")
        given_id = next((line.id for line in own if line.id), "")
        joined.append(replace(own[-1], fields=fields, path=path, id=given_id))
    return [*joined, *(record for record in records if record.layer != MANIFEST)]


def merged(records: Iterable[Record]) -> Fields:
    """Return the fields of records that are all about one row, each over those that it overrides."""
    fields: Fields = {}
    for record in sorted(records, key=lambda each: (each.layer, each.is_stretch)):
        fields |= record.fields
    return fields


def with_defaults(fields: Fields, defaults: Mapping[str, Any]) -> Fields:
    """Fill in what a row lacks from its bundle's `fields`."""
    return fields | {key: value for key, value in defaults.items() if fields.get(key) in (None, "")}


def by_row(records: Iterable[Record], rows: Sequence[Stretch], rate_hz: float) -> dict[int | None, list[Record]]:
    """Sort records of stretches by the number of the row that each names. Under None are those that name no row."""
    times, found = RowTimes(rows, rate_hz), defaultdict[int | None, list[Record]](list)
    for record in records:
        if record.fault:
            raise CorruptError(f"{record.where} names no stretch: {record.fault}. Correct the line.")
        numbers = times.named_by(record.stretch)
        if len(numbers) > 1:
            candidates = abbreviate(_describe(record.uid, rows[number]) for number in numbers)
            raise CorruptError(f"{record.where} may mean {candidates}. Give its `duration` and its `channel`.")
        found[numbers[0] if numbers else None].append(record)
    return found


class Joined(Struct):
    """All that the records of one uid say."""

    pieces: list[Record]
    """What to cut, in order of time: the whole recording or each listed stretch, with all of its fields."""
    overlays: Sequence[Record] = ()
    """The overlays' lines that name no piece, and so must name a row. With any, also those for the whole uid."""

    def corrections(self, rows: Sequence[Stretch], rate_hz: float) -> dict[int, Fields]:
        """Return what overlays say of single rows that were cut from the pieces, by each row's number."""
        wholes = [_without(record, _TEXTS) for record in self.overlays if not record.is_stretch]
        found = by_row((record for record in self.overlays if record.is_stretch), rows, rate_hz)
        for record in found.get(None, ()):
            theirs = abbreviate((_describe(record.uid, row) for row in rows), 5) or "none"
            raise CorruptError(
                f"{record.where} names {_describe(record.uid, record.stretch)}, which is no row. Its rows are "
                f"{theirs}. Correct the line. Only a manifest can add or move a stretch."
            )
        corrections = {}
        for number, own in found.items():
            assert number is not None
            said = merged(own)
            corrections[number] = {key: value for key, value in merged([*wholes, *own]).items() if key in said}
        return corrections


def join(uid: str, records: Sequence[Record], defaults: Mapping[str, Any], seconds: float, rate_hz: float) -> Joined:
    """Join the records of a recording of `seconds`. A line that cannot be applied raises `CorruptError`.

    `defaults` are the values for rows that lack them. `rate_hz` gives the frame to within which times are equal.
    """
    if _is_plain(records):
        fields = merged(records) if len(records) > 1 else records[0].fields
        return Joined([replace(records[0], fields=with_defaults(fields, defaults) if defaults else fields)])
    listed = [record for record in records if record.layer <= MANIFEST]
    overlays = [_within(record, seconds) for record in records if record.layer > MANIFEST]
    pieces = listed_pieces(uid, listed, seconds)

    wholes = [record for record in overlays if not record.is_stretch]
    for record in overlays:
        _expect_harmless(record, pieces)
    usable = [piece for piece in pieces if piece.is_stretch and not piece.fault]
    times = [_within(piece, seconds).stretch for piece in usable]
    found = by_row((record for record in overlays if record.is_stretch), times, rate_hz)
    own = {id(usable[number]): lines for number, lines in found.items() if number is not None}

    joined = []
    for piece in pieces:
        fields = merged([piece, *wholes, *own.get(id(piece), ())])
        joined.append(replace(piece, fields=with_defaults(fields, defaults)))
    return Joined(joined, [*wholes, *found[None]] if None in found else ())


def _is_plain(records: Sequence[Record]) -> bool:
    """Tell the usual case, which needs no more than merging: a line for the whole recording, and perhaps overlays."""
    for number, record in enumerate(records):
        is_in_place = record.layer > MANIFEST if number else record.layer == MANIFEST
        if record.is_stretch or not is_in_place:
            return False
    return bool(records)


def listed_pieces(uid: str, records: Sequence[Record], seconds: float) -> list[Record]:
    """Return what a uid's sidecars and manifest lines list: the whole recording, or else its stretches."""
    sidecars = [record for record in records if record.layer == SIDECAR]
    lines = with_first_stretch([record for record in records if record.layer == MANIFEST])
    if not any(line.is_stretch for line in lines):
        last = lines[-1] if lines else Record(uid, {})
        whole = replace(last, fields=merged([*sidecars, last]))
        is_timed = any(sidecar.is_stretch for sidecar in sidecars)
        return [placed(whole) if is_timed else whole]

    wholes = [line for line in lines if not line.is_stretch]
    shared = [_without(record, (*_TEXTS, *_TIMES)) for record in (*sidecars, *wholes)]
    pieces = []
    for line in lines:
        if line.is_stretch or any(line.fields.get(key) for key in (*_TEXTS, "text_segments")):
            beside = sidecars if _is_nearly_whole(line, seconds) else []
            pieces.append(replace(line, fields=merged([*beside, *shared, line])))
    return sorted(pieces, key=lambda piece: (piece.start or 0, piece.end or seconds, piece.channels))


def without_unused_words(sidecar: Fields, records: Sequence[Record], seconds: float) -> Fields:
    """Return a sidecar's fields, less its text and its cues if the uid is cut by others' stretches or cues."""
    lines = with_first_stretch([record for record in records if record.layer == MANIFEST])
    stretches = [line for line in lines if line.is_stretch]
    is_cut_short = stretches and not any(_is_nearly_whole(line, seconds) for line in stretches)
    if is_cut_short or any(record.fields.get("text_segments") for record in records):
        return {key: value for key, value in sidecar.items() if key not in (*_TEXTS, "text_segments")}
    return sidecar


def _is_nearly_whole(line: Record, seconds: float) -> bool:
    return (seconds if line.end is None else line.end) - (line.start or 0) >= seconds - _NEARLY_WHOLE_S


def _within(record: Record, seconds: float) -> Record:
    """End a stretch with its recording, if it runs just past that."""
    is_just_past = record.end is not None and seconds < record.end <= seconds + END_SLACK_S
    return replace(record, end=seconds) if is_just_past else record


def _expect_harmless(line: Record, pieces: list[Record]) -> None:
    """Refuse an overlay's line that would move a stretch, or give several stretches one text."""
    if line.is_stretch:
        if "text_segments" in line.fields:
            raise CorruptError(f"{line.where} gives `text_segments` to one stretch. Put them in the manifest.")
        return
    stretches = [piece for piece in pieces if piece.is_stretch]
    refused = [*_TIMES, *_TEXTS] if len(pieces) > 1 else _TIMES
    for key in refused if stretches else ():
        if key in line.fields and (key in _TEXTS or line.fields[key] is not None):
            example = _describe(line.uid, stretches[0].stretch)
            raise CorruptError(
                f"{line.where} gives `{key}` to all of {line.uid}, which has {len(stretches):,} stretch(es) with their "
                f"own. Name one stretch, as {example} or by its `offset` and `duration`, or leave `{key}` out."
            )


def _without(record: Record, keys: Sequence[str]) -> Record:
    return replace(record, fields={key: value for key, value in record.fields.items() if key not in keys})


def _describe(uid: str, stretch: Stretch) -> str:
    channels = f" (channel {','.join(map(str, stretch.channels))})" if stretch.channels else ""
    return f"{Target(uid, stretch)}{channels}"
