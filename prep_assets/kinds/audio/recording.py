"""Makes a uid of a recording, from its records and from what its steps have given so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from prep_assets.annotate.builtin import HAS_TAGS, Encode, Measure
from prep_assets.annotate.step import WHOLE, Results, Row
from prep_assets.errors import CorruptError
from prep_assets.kinds.audio.contents import PartContents
from prep_assets.kinds.audio.descriptions import describe
from prep_assets.kinds.audio.labelled import label_facts
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.rows import AudioCutter, as_asked, is_uncut
from prep_assets.kinds.audio.source import AudioSource
from prep_assets.kinds.uidwise import Drop, Item, Segment
from prep_assets.records.accounting import UnreadError


@dataclass
class Recording:
    """One recording with its records. As its source's `Cutting`, it tells steps the rows that building will cut."""

    part: PartContents
    source: AudioSource
    options: AudioOptions
    cutter: AudioCutter
    member_tags: dict[str, str] | None
    """Those of a member of an archive, which cannot be opened later."""

    @cached_property
    def _tags(self) -> dict[str, str]:
        return self.source.tags() if self.member_tags is None else self.member_tags

    def item(self, results: Results) -> Item[Any] | Drop:
        """Return the uid without its tokens. Its sidecars must have been matched."""
        part, uid, name = self.part, self.source.uid, self.source.name
        tokens, measured = results[Encode.name][WHOLE], results[Measure.name]
        of_steps = (each for step, own in results.items() if step != Encode.name for each in own.values())
        if drop := next(filter(None, (each.drop for each in (tokens, *of_steps))), None):
            return Drop(drop[0], f"{name}: {drop[1]}", uid)
        whole, records = measured[WHOLE].fields, part.records.get(uid, [])
        tags, fits = self._tags if whole[HAS_TAGS] else {}, len(tokens.array) <= self.cutter.row_frames
        try:
            said = describe(part, uid, self.options, tags, seconds=whole["source_seconds"], fits_a_row=fits)
        except UnreadError:
            raise
        except CorruptError as error:
            return Drop("unreadable", str(error), uid)
        facts = {"frames": len(tokens.array), "sources": [name, *(each.name for each in part.sidecars.get(uid, ()))]}
        facts |= self.cutter.facts_of(uid, records, said.fields, part.split_of_place(uid), measured)
        return Item(uid, None, facts | label_facts(results), notes=said.notes, records=records)

    def is_uncut(self, earlier: Results) -> bool:
        item = self.item(earlier)
        return isinstance(item, Item) and is_uncut(item, self.options.fields)

    def rows(self, earlier: Results) -> list[Row]:
        item = self.item(earlier)
        if isinstance(item, Drop):
            return []
        kept = [as_asked(each) for each in self.cutter.rows(item) if isinstance(each, Segment)]
        first_of_each_stretch = {row.stretch: row for row in reversed(kept)}
        return list(reversed(first_of_each_stretch.values()))
