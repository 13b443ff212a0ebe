"""Cuts a recording into rows by its records, and gives each its measured fields, channels and split. No I/O."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from prep_assets.annotate.builtin import HAS_TAGS
from prep_assets.annotate.channels import IN_PLACE_OF_MIX, Channels, all_of, channels_to_encode, lacking, narrowed
from prep_assets.annotate.step import WHOLE, Row
from prep_assets.kinds.arranging import IS_CUT_BY_STEP, OWN_SPLIT
from prep_assets.kinds.audio.labelled import BY_A_STEP, CUTS, LABELS, Labelled
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.tokens.metadata import NO_TIMING, Describer
from prep_assets.kinds.tokens.segments import Cutter, Span, Times, text_in
from prep_assets.kinds.uidwise import Drop, Item, Segment
from prep_assets.records.columns import captions_in, split_of_value
from prep_assets.records.join import combined, ids_of
from prep_assets.records.names import Target
from prep_assets.records.record import MANIFEST, Record, Stretch
from prep_assets.records.schema import first_text
from prep_assets.records.sidecars import sidecar_record
from prep_assets.records.splits import REJECTED, TRAIN, settled
from prep_assets.store.encodings import Encoding

REJECTED_DETAIL = "its corpus has rejected it, or has put it in none of its splits"

_LINGERING_S = 0.5
"""How long a subtitle may stay after its recording has ended."""
_NOT_MEASURED = ("frames", "sources", "sidecar", "split", "stretches", "names", CUTS, LABELS)
"""A uid's other facts are the measured fields of its whole recording."""
_HEARD, _CUT = "heard", "cut"
"""Keys of a segment's `columns` that are not stored: its times and channels, and the step's cut that it comes from."""
_NOT_FOR_STEPS = ("dataset", "task", "n_tokens", "original_duration_s", "s3_filepath", "text_lang")


class AudioCutter(Cutter):
    """Cuts as for `tokens`, except that words are never given to part of their sound, however short or long it is."""

    def __init__(self, options: AudioOptions, describer: Describer, row_frames: int, seed: int) -> None:
        super().__init__(options, describer, row_frames, seed)
        self._min_seconds, self._sides = options.min_seconds, options.codec.channels
        self._uses_captions = not options.has_speech_steps  # An episode's description is not what is said in it.

    def facts_of(
        self,
        uid: str,
        records: Sequence[Record],
        beside: dict[str, Any],
        split: str | None,
        measured: Mapping[Stretch, Encoding],
    ) -> dict[str, Any]:
        """Return what `rows` needs besides records. `beside` is from tags and sidecars, and `split` from folders."""
        count = measured[WHOLE].fields["source_channels"]
        stretches = {_key(each, count): self._described(each, measured) for each in measured}
        del stretches[_key(WHOLE, count)]
        names = ids_of(uid, combined(records))
        if beside.get("id", uid) not in (uid, posixpath.basename(uid)):
            names.append((beside["id"], None, None, ()))
        for_cutting = {"sidecar": beside, "split": split, "stretches": stretches, "names": names}
        return self._described(WHOLE, measured) | {key: value for key, value in for_cutting.items() if value}

    def rows(self, item: Item[Any]) -> Iterator[Segment | Drop]:
        facts, labelled = item.facts, Labelled(item.uid, item.facts)
        of_whole = {key: value for key, value in facts.items() if key not in _NOT_MEASURED}
        count, stretches = facts["source_channels"], facts.get("stretches", {})
        unusable: dict[Segment, Drop] = {}

        def finish(row: Segment, piece: Record, span: Span) -> None:
            times, is_cut = span.times, piece.where == BY_A_STEP
            said = piece.fields | (span.fields or {}) | {"text": row.meta.get("text")}
            _settle_words(row, piece, uses_caption=self._uses_captions and not is_cut)
            measured = of_whole | stretches.get(_key(all_of(piece.channels), count), {})
            if times:
                measured |= stretches.get(_key(Stretch(*times, piece.channels), count), {})
                row.columns["is_stretch"] = True
            channels = measured.pop("channel", [])
            row.meta |= measured
            if channels:
                row.meta.setdefault("channel", channels)
            split = _settle_split(row, facts.get("split"))
            row.columns[_HEARD] = heard = Stretch(*self._times_of(span, facts["frames"]), tuple(channels))
            row.columns |= {IS_CUT_BY_STEP: is_cut, _CUT: piece.stretch if is_cut else None}
            cause = labelled.apply(row, piece, heard, said)
            row.columns["speaker"] = first_text(row.meta, ["speaker"])
            name, absent = str(Target(item.uid, Stretch(*times))) if times else None, lacking(piece.channels, count)
            if absent:
                detail = f"its record names channel {absent[0]}, and the file has {count}, counted from 0"
                unusable[row] = Drop("bad_value", detail, segment=row, stretch=name)
            elif split == REJECTED:
                unusable[row] = Drop(REJECTED, REJECTED_DETAIL, segment=row, stretch=name)
            elif cause:
                unusable[row] = Drop(*cause, segment=row, stretch=name, seconds=row.duration_s)

        if labelled.has_rows:
            for found in self.cut(item, labelled.with_cuts(_records_of(item)), finish):
                yield unusable.get(found, found) if isinstance(found, Segment) else found
        yield from labelled.gaps()
        item.labelled = {model: labelled.given.intersection(own) for model, own in item.labelled.items()}

    def _times_of(self, span: Span, frames: int) -> Times:
        """Return a row's times. Unless it is one of several windows, they do not depend on the codec's frames."""
        start, end = span.times or WHOLE[:2]
        stop = frames if end is None else min(round(end * self._rate), frames)
        is_all = (round(start * self._rate), stop) == (span.start, span.stop)
        return (start, end) if is_all else (round(span.start / self._rate, 6), round(span.stop / self._rate, 6))

    def _least_seconds(self, span: Span, piece: Record) -> float:
        if self._min_seconds is not None:
            return self._min_seconds
        if piece.where == BY_A_STEP:
            return 0
        is_first = span.start == round((piece.start or 0) * self._rate)
        is_described = span.text or (is_first and piece.fields.get("caption"))
        return 0 if is_described else super()._least_seconds(span, piece)

    def _too_long(self, span: Span) -> str:
        return (
            f"{super()._too_long(span)}, and its text is never given to part of its sound. Give it timed text or "
            f"stretches, or raise `layout.row_frames` to {span.stop - span.start}"
        )

    def _windows(self, uid: str, piece: Record, covered: range, times: Times | None) -> list[Span]:
        text = text_in(piece.fields)
        if text:
            return [Span(covered.start, covered.stop, text, NO_TIMING, times)]
        return super()._windows(uid, piece, covered, times)

    def _timed(self, segment: Any, frames: int) -> Span | Drop:
        """A segment may have its own speaker, and one whose `end_s` is null lasts to the recording's end."""
        is_open = is_open_ended(segment)
        span = super()._timed(segment | {"end_s": frames / self._rate} if is_open else segment, frames)
        if isinstance(span, Drop) or not span.times:
            return span
        seconds = frames / self._rate
        if (span.times[1] or 0) > seconds + _LINGERING_S:
            return Drop("bad_segment", f"a text segment ends at {span.times[1]:g} s, and the sound at {seconds:g} s")
        speaker = first_text(segment, ["speaker"])
        return replace(
            span,
            times=(span.times[0], None) if is_open else span.times,
            fields={"speaker": speaker} if speaker else None,
        )

    def _described(self, stretch: Stretch, measured: Mapping[Stretch, Encoding]) -> dict[str, Any]:
        """Return the measured fields of a stretch's rows, with their `channel` unless they are made of all."""
        fields = {key: each for key, each in measured[stretch].fields.items() if key not in (HAS_TAGS, IN_PLACE_OF_MIX)}
        channels = channels_to_encode(stretch, measured, self._sides)
        return fields | {"channel": list(channels)} if channels else fields


def _records_of(item: Item[Any]) -> list[Record]:
    beside = [sidecar_record(item.uid, item.facts["sidecar"])] if "sidecar" in item.facts else []
    return [*beside, *combined(item.records)]


def _settle_words(row: Segment, piece: Record, *, uses_caption: bool) -> None:
    if piece.fields.get("text_segments") and row.meta.get("raw_text") == piece.fields.get("raw_text"):
        row.meta.pop("raw_text", None)  # It is that of all the segments together.
    if uses_caption and "text" not in row.meta and row.meta.get("caption"):
        row.meta |= {"text": captions_in(row.meta["caption"])[0], "text_lang": piece.fields.get("lang")}


def _settle_split(row: Segment, of_place: str | None) -> str | None:
    said = split_of_value(row.meta.get("split"))
    split = settled(said, of_place)
    if split != said:
        row.meta["split"] = split
    row.columns[OWN_SPLIT] = None if split == TRAIN else split
    return split


def is_uncut(item: Item[Any], defaults: Mapping[str, Any]) -> bool:
    """Say whether a recording's records give it neither stretches nor words. An overlay's stretch only names a row."""
    records = [each for each in _records_of(item) if each.layer <= MANIFEST or not each.is_stretch]
    said = [defaults, *(record.fields for record in records)]
    has_words = any(text_in(dict(each)) or each.get("text_segments") for each in said)
    return not (has_words or any(record.is_stretch for record in records))


def as_asked(row: Segment) -> Row:
    """Return a row as a step is asked about it. Its fields depend on neither the codec nor the bundle's name."""
    heard = _heard_in(row)
    fields = {key: value for key, value in row.meta.items() if value is not None and key not in _NOT_FOR_STEPS}
    fields |= {"start_s": heard.start, "end_s": heard.end or row.meta["source_seconds"]}
    return Row(heard, fields | ({"lang": row.columns["lang"]} if row.columns["lang"] else {}))


def _heard_in(row: Segment) -> Stretch:
    heard: Stretch = row.columns[_HEARD]
    return heard


def labelled_stretches(rows: Iterable[Segment]) -> set[Stretch]:
    """Return the stretches whose labels some rows have: their own, and the cuts that they are made of."""
    return {stretch for row in rows for stretch in (_heard_in(row), row.columns.get(_CUT)) if stretch}


def is_open_ended(segment: Any) -> bool:
    return isinstance(segment, dict) and segment.get("end_s", 0) is None


def cut_from(channels: Channels, segments: Sequence[Segment]) -> list[Segment]:
    return [segment for segment in segments if _heard_in(segment).channels == channels]


def _key(stretch: Stretch, count: int) -> str:
    """Name a stretch among the facts of a recording that has `count` channels."""
    return " ".join(map(str, [Target("", stretch), *narrowed(stretch.channels, count)]))
