"""Says by which settings a dataset places rows in a split, and whether an earlier placement still binds.

The split settings are `fractions`, `split_by` and their seed; the `split`, `where` and `parts` of a split's entries;
and whatever a kind names in `own_split`. A change of one of them frees only the rows that it had placed.
"""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from prep_assets.config.models import SplitEntry
from prep_assets.config.ranges import PartRange
from prep_assets.kinds.arranging import Arranger, OwnSplit
from prep_assets.release.rules import Rules
from prep_assets.store.hashing import fingerprint, hash64


class Placement(NamedTuple):
    """How some rows came to be in a split. The store keeps it as JSON."""

    split: str
    bundle: str
    part: int | None
    """The hash of the part's name, where entries choose the split's parts."""
    rule: str
    """A fingerprint of the split settings that applied."""
    is_held_out: bool
    is_drawn: bool
    """Whether chance chose the split, and not the user."""
    holds_out_speakers: bool


class SplitSettings:
    """The split settings of today, or of an earlier release."""

    def __init__(
        self, rules: Rules, kind: type[Arranger], options: Mapping[str, Any], parts: Mapping[str, Collection[str]]
    ) -> None:
        """`options` are each bundle's, as a release records them, and `parts` are the names of all of its parts."""
        self._rules, self._kind, self._options = rules, kind, options
        self._part_names = {bundle: {hash64(part): part for part in names} for bundle, names in parts.items()}
        self._entries = {
            (split, bundle): [(entry, PartRange(entry.parts, names)) for entry in self._entries_of(split, bundle)]
            for split in rules.splits
            for bundle, names in parts.items()
        }
        self._placements = {place: self._place(*place) for place, entries in self._entries.items() if entries}

    def placement(self, split: str, bundle: str, part: str) -> Placement | None:
        """Return how a part's rows get into a split, or None if that is not worth remembering."""
        placement = self._placements.get((split, bundle))
        if placement is None or not (placement.is_held_out or placement.is_drawn):
            return None
        if placement.is_drawn or not self._rules.config.splits:
            return placement
        return placement._replace(part=hash64(part)) if self._takes(split, bundle, part) else None

    def binds(self, earlier: Placement) -> bool:
        """Say whether the settings that made a placement still apply. Its bundle or split may have been renamed."""
        bundles = [earlier.bundle] if earlier.bundle in self._part_names else self._part_names
        if self._has_left_corpus(earlier):
            return any(self._rule(earlier.split, bundle) == earlier.rule for bundle in bundles)
        splits = [earlier.split] if earlier.split in self._rules.splits else self._rules.held_out
        return any(self._is_current(earlier, split, bundle) for split in splits for bundle in bundles)

    def _has_left_corpus(self, earlier: Placement) -> bool:
        """Say whether a placement was in one of a corpus's own splits that has no rows today."""
        is_own = self._kind.has_named_splits and not self._rules.config.splits and not earlier.is_drawn
        return is_own and earlier.split not in self._rules.splits

    def _is_current(self, earlier: Placement, split: str, bundle: str) -> bool:
        today = self._placements.get((split, bundle))
        if today is None or (today.rule, today.is_held_out) != (earlier.rule, earlier.is_held_out):
            return False
        part = None if earlier.part is None else self._part_names[bundle].get(earlier.part)
        return part is None or self._takes(split, bundle, part)

    def _takes(self, split: str, bundle: str, part: str) -> bool:
        return any(parts.covers(part) for _, parts in self._entries[split, bundle])

    def _entries_of(self, split: str, bundle: str) -> list[SplitEntry]:
        def names_it(pattern: str) -> bool:
            return pattern == bundle if pattern in self._part_names else fnmatchcase(bundle, pattern)

        return [entry for name, entry in self._rules.config.entries if name in (split, None) and names_it(entry.bundle)]

    def _source_of(self, split: str, entry: SplitEntry) -> str:
        """Name the kind's own split that an entry takes its rows from."""
        config = self._rules.config
        takes_training = split in (config.fractions or ()) or bool(config.splits and split in self._rules.training)
        return entry.split or (self._kind.training_split if takes_training else split)

    def _passes_through(self, split: str, bundle: str, entry: SplitEntry) -> bool:
        """Say whether a split is one of the kind's own, perhaps renamed: the user chose none of its rows."""
        source = self._source_of(split, entry)
        takers = {
            other
            for other in self._rules.splits
            for each, _ in self._entries[other, bundle]
            if self._source_of(other, each) == source
        }
        keeps_role = (source == self._kind.training_split) == (split in self._rules.training)
        return keeps_role and takers == {split} and entry.parts is None and not entry.where

    def _own_splits(self, split: str, bundle: str) -> list[OwnSplit]:
        sources = {self._source_of(split, entry) for entry in self._entries_of(split, bundle)}
        return [self._kind.own_split(name, self._options[bundle], self._rules.seed) for name in sources]

    def _rule(self, split: str, bundle: str) -> str:
        config, entries = self._rules.config, self._entries_of(split, bundle)
        conditions = [entry.model_dump(mode="json", include={"where"}, exclude_defaults=True) for entry in entries]
        settings = [own.settings for own in self._own_splits(split, bundle)]
        is_fraction = split in (config.fractions or ())
        drawn_by = [config.fractions, config.split_field, self._rules.seed] if is_fraction else None
        return fingerprint([sorted(set(map(fingerprint, [*conditions, *settings]))), drawn_by])

    def _place(self, split: str, bundle: str) -> Placement:
        entries, own_splits = self._entries_of(split, bundle), self._own_splits(split, bundle)
        is_held_out, is_fraction = split in self._rules.held_out, split in (self._rules.config.fractions or ())
        is_kinds_draw = all(own.is_drawn for own in own_splits)
        is_drawn = is_fraction or (is_kinds_draw and all(self._passes_through(split, bundle, e) for e in entries))
        holds_out_speakers = is_held_out and all(own.holds_out_speakers for own in own_splits)
        return Placement(split, bundle, None, self._rule(split, bundle), is_held_out, is_drawn, holds_out_speakers)
