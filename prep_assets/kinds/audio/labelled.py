"""The rules by which a recording's rows get their bounds and fields from the steps of `annotate`. No I/O.

What a record says always wins. Among steps, a later one overrides an earlier one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from prep_assets.annotate.labels import Label, cuts_in, descriptions_in, has_cuts, labels_in
from prep_assets.annotate.step import Results
from prep_assets.kinds.arranging import HAS_TEXT_BY_STEP, VOICE, VOICE_NUMBER
from prep_assets.kinds.uidwise import Drop, Segment
from prep_assets.records.join import Fields
from prep_assets.records.names import Target
from prep_assets.records.record import MANIFEST, Record, Stretch
from prep_assets.records.redact import REDACTED
from prep_assets.records.schema import filter_columns
from prep_assets.speech.transcripts import char_error_rate
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL

CUTS, LABELS = "cuts", "labels"
"""The facts of a uid that list what steps say of its stretches."""
NO_SPEECH = "no_speech"
BY_A_STEP = "a step"
"""The `where` of a record that stands for a cut."""
_NAMED_GAP_S = 1
"""A longer time between two rows is a drop by itself. The shorter ones are one drop together."""


def label_facts(results: Results) -> dict[str, Any]:
    """Return what steps have said of a recording, as facts of its uid."""
    cuts, labels = cuts_in(results), descriptions_in(results)
    facts = ({} if cuts is None else {CUTS: cuts}) | ({LABELS: labels} if labels else {})
    return {key: [msgspec.to_builtins(replace(label, read={})) for label in own] for key, own in facts.items()}


def with_labels_of(facts: Mapping[str, Any], is_kept: Callable[[Stretch], bool]) -> dict[str, Any]:
    """Return a uid's facts with words and voices only for the stretches that are kept. They still give the same rows.

    A purge finds words by their row, so the store keeps none that are in no row.
    """

    def bare(label: Label) -> Label:
        return replace(label, fields={"text": REDACTED} if label.fields.get("text") else {}, speaker=None, voice=None)

    left = dict(facts)
    for key in facts.keys() & {CUTS, LABELS}:
        labels = msgspec.convert(facts[key], list[Label])
        left[key] = msgspec.to_builtins([each if is_kept(each.stretch) else bare(each) for each in labels])
    return left


def fields_given(results: Iterable[Encoding]) -> set[str]:
    """Name the fields that rows may have from one step's results."""
    given = set[str]()
    for result in results:
        given.update(("start_s", "end_s") if has_cuts(result) else ())
        for label in labels_in(result):
            given.update(label.fields, ["speaker"] if label.voice else [])
    return given | {"text", "char_error_rate"} if "asr_text" in given else given


class Labelled:
    """The labels of one recording."""

    def __init__(self, uid: str, facts: Mapping[str, Any]) -> None:
        self._uid, self._seconds = uid, facts["source_seconds"]
        self.is_cut = CUTS in facts
        self.given = {"start_s", "end_s"} if self.is_cut else set[str]()
        """The fields that `apply` has given any row."""
        self._cuts = {label.stretch: label for label in msgspec.convert(facts.get(CUTS, []), list[Label])}
        self._labels = defaultdict[Stretch, list[Label]](list)
        for label in msgspec.convert(facts.get(LABELS, []), list[Label]):
            self._labels[label.stretch].append(label)

    @property
    def has_rows(self) -> bool:
        return bool(self._cuts) or not self.is_cut

    def with_cuts(self, records: Sequence[Record]) -> list[Record]:
        """Return the records with one more for each cut, as if a manifest listed it."""
        if not self.is_cut:
            return list(records)
        # Beside other stretches, a record with a `duration` would be taken for a stretch too.
        wholes = [
            replace(each, fields=each.fields | {"duration": None}) if each.layer == MANIFEST else each
            for each in records
        ]
        cuts = []
        for stretch, cut in self._cuts.items():
            text = REDACTED if cut.is_erased else cut.fields.get("text")
            cuts.append(Record(self._uid, {"text": text} if text else {}, stretch.start, stretch.end, where=BY_A_STEP))
        return wholes + cuts

    def apply(self, row: Segment, piece: Record, heard: Stretch, said: Fields) -> tuple[str, str] | None:
        """Give a row the fields of its labels, other than those that its records have `said`. Returns any drop."""
        cut = self._cuts.get(piece.stretch)
        if cut and said["text"] == cut.fields.get("text"):
            said = said | {"text": None}
        for label in [*([cut] if cut else []), *self._labels.get(heard, ())]:
            if label.speaker is not None and not said.get("speaker"):
                row.columns[VOICE_NUMBER] = label.speaker
            if label.is_erased:
                return TAKEN_DOWN, TAKEN_DOWN_DETAIL
            if label.drop and not ("asr_text" in label.fields and row.meta.get("text")):
                return label.drop
            self._add(row, label, said)
        return None

    def _add(self, row: Segment, label: Label, said: Fields) -> None:
        fields, text = dict(label.fields), row.meta.get("text")
        if "asr_text" in fields and text:
            fields["char_error_rate"] = char_error_rate(text, fields["asr_text"])
        elif "asr_text" in fields:
            fields["text"] = fields.pop("asr_text")
        if label.voice:
            row.columns[VOICE] = label.voice
            fields["speaker"] = row.meta.get("speaker") or label.speaker_in(self._uid)
        fields = {key: value for key, value in fields.items() if said.get(key) in (None, "")}
        row.meta |= fields
        self.given.update(fields)
        if "text" in fields:
            row.columns[HAS_TEXT_BY_STEP] = True
        row.columns |= {key: value for key, value in filter_columns(fields).items() if value is not None}
        if "lang" in label.fields and "lang" not in fields:
            row.meta.setdefault("lang", said["lang"])
        if "text" in row.meta and not row.meta.get("text_lang"):
            row.meta["text_lang"] = row.columns["lang"]

    def gaps(self) -> Iterator[Drop]:
        """Account for the time that is in no cut."""
        if not self.is_cut:
            return
        reached, pauses = 0.0, []
        for start, end, _ in [*self._cuts, Stretch(self._seconds)]:
            if start - reached >= _NAMED_GAP_S or not self._cuts:
                name = str(Target(self._uid, Stretch(reached, round(start, 3))))
                yield Drop(
                    NO_SPEECH, f"no speech was found in {start - reached:.2f} s", stretch=name, seconds=start - reached
                )
            elif start - reached >= 0.001:
                pauses.append(start - reached)
            reached = max(reached, end or 0)
        if pauses:
            yield Drop(NO_SPEECH, f"the short pauses between rows last {sum(pauses):.2f} s in all", seconds=sum(pauses))
