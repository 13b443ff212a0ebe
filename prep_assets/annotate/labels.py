"""What the steps of `annotate` say of rows, as results hold it, and its erasing after a takedown. No I/O."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prep_assets.annotate.step import Answers, Results
from prep_assets.records.record import Stretch
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import overlap
from prep_assets.store.takedown_format import Times

_LABELS, _CUTS = "labels", "cuts"


class Label(Struct, omit_defaults=True):
    """What one step says of one stretch."""

    stretch: Stretch
    fields: dict[str, Any] = {}
    drop: tuple[str, str] | None = None
    """A reason and a detail, if the stretch should be no row. The detail quotes none of its words."""
    speaker: int | None = None
    """The number of its voice within the recording."""
    voice: str | None = None
    """That voice's vector, as `pack_voice` writes it."""
    read: dict[str, str] = {}
    """For a user's step, a fingerprint of each field that it looked at."""
    is_erased: bool = False

    @property
    def is_blank(self) -> bool:
        return not (self.fields or self.voice or self.is_erased)

    def speaker_in(self, uid: str) -> str:
        return f"{uid}/{self.speaker}"

    def overlaps(self, times: Iterable[Times]) -> bool:
        return any(overlap(self.stretch[:2], each) for each in times)


def result_of(labels: Iterable[Label], *, are_cuts: bool = False) -> Encoding:
    """Make a step's result. Labels that `are_cuts` are the recording's rows, and others describe rows that it has."""
    return Encoding(fields={_CUTS if are_cuts else _LABELS: msgspec.json.decode(msgspec.json.encode(list(labels)))})


def has_labels(result: Encoding) -> bool:
    return _LABELS in result.fields or has_cuts(result)


def has_cuts(result: Encoding) -> bool:
    return _CUTS in result.fields


def labels_in(result: Encoding) -> list[Label]:
    return msgspec.convert(result.fields.get(_CUTS) or result.fields.get(_LABELS, []), list[Label])


def cuts_in(results: Results) -> list[Label] | None:
    """Return the rows into which steps have cut a recording, or None if none has.

    A step that cuts after another has the last word on bounds. A stretch that it leaves whole keeps its fields.
    """
    cuts: list[Label] | None = None
    for result in (each for own in results.values() for each in own.values() if has_cuts(each)):
        before = {label.stretch: label for label in cuts or ()}
        cuts = [_over(before.get(label.stretch, label), label) for label in labels_in(result)]
    return cuts


def _over(earlier: Label, later: Label) -> Label:
    return replace(later, fields=earlier.fields | later.fields, is_erased=earlier.is_erased or later.is_erased)


def descriptions_in(results: Results) -> list[Label]:
    """Return all labels that are not cuts, in the order of their steps."""
    found = (each for own in results.values() for each in own.values() if _LABELS in each.fields)
    return [label for result in found for label in labels_in(result)]


def erased(result: Encoding, times: Sequence[Times], spared: Container[Stretch] = ()) -> Encoding:
    """Strip the labels that overlap `times` to their bounds and speaker. If none changes, `result` is returned."""
    before = labels_in(result) if times else []
    after = [
        Label(each.stretch, speaker=each.speaker, is_erased=True)
        if not each.is_blank and each.overlaps(times) and each.stretch not in spared
        else each
        for each in before
    ]
    return result if after == before else result_of(after, are_cuts=has_cuts(result))


def erased_answers(answers: Answers, times: Sequence[Times], spared: Container[Stretch] = ()) -> Answers:
    """Apply `erased` to each answer. If that changes none, the same dict is returned."""
    left = {key: erased(each, times, spared) for key, each in answers.items()}
    return answers if all(left[key] is answers[key] for key in answers) else left


def lacks_more_than(result: Encoding, times: Sequence[Times]) -> bool:
    """Say whether a label outside `times` was erased, as when a takedown in another bundle hit the same file."""
    return any(label.is_erased and not label.overlaps(times) for label in labels_in(result))
