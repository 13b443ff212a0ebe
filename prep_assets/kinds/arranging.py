"""An optional role of a kind: to assign what spans its parts, such as splits, labels and order."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from prep_assets.kinds.building import Survey
from prep_assets.store.format import Check

if TYPE_CHECKING:
    import pyarrow as pa

IS_CUT_BY_STEP, HAS_TEXT_BY_STEP = "is_cut_by_step", "has_text_by_step"
"""Columns that say whether a row's bounds and its text come from a step of `annotate`, and not from the sources."""
VOICE = "voice_vector"
"""A column of shards with the voice that the step `speakers` heard in a row, as `pack_voice` writes it."""
VOICE_NUMBER = "voice_number"
"""Not stored. The number of that voice within its recording, in a row whose records name no speaker."""
OWN_SPLIT = "own_split"
"""The column of a shard that gives each row's split, in a kind that `has_named_splits`. Null is the training split."""


@dataclass
class Arrangement:
    """A bundle's rows, in the kind's own splits."""

    splits: dict[str, pa.Table]
    """Rows in their final order. Columns that the kind adds, such as a label, go in the index and in `meta(i)`."""
    drops: list[pa.Table] = field(default_factory=list)
    """Rows left out, each table with `reason` and `detail` columns added; see `dropping`."""
    extras: dict[str, Any] = field(default_factory=dict)
    """JSON-like data for the export, kept in `BundleSummary.extras`."""
    warnings: list[str] = field(default_factory=list)
    withheld: pa.Table | None = None
    """Rows of held-out speakers that are in no split. A dataset remembers them, so that no copy of one trains."""


class OwnSplit(NamedTuple):
    """How a kind fills one of its own splits."""

    settings: object = None
    """The JSON-like values of the options that choose its rows. A change of them frees what it has held out."""
    is_drawn: bool = False
    """Whether chance puts rows in it. Each then stays in the drawn split that it was first published in."""
    holds_out_speakers: bool = False
    """Whether nothing else of its rows' speakers may train. The kind must have a `speaker_column`."""


def dropping(rows: pa.Table, reason: str, detail: str | pa.Array) -> pa.Table:
    """Mark `rows` as left out of a release."""
    import pyarrow as pa

    details = pa.repeat(detail, len(rows)) if isinstance(detail, str) else detail
    return rows.append_column("reason", pa.repeat(reason, len(rows))).append_column("detail", details)


class Arranger:
    """By default, rows keep their parts' order, and form one training split."""

    training_split: ClassVar[str] = "train"
    has_named_splits: ClassVar[bool] = False
    """Whether its sources say each row's split, which building then stores as `OWN_SPLIT`."""
    splits_overlap: ClassVar[bool] = False
    """Whether the kind's own splits share uids by design, which is then no leak."""
    check_names: ClassVar[tuple[str, ...]] = ()
    """The names of what `checks` returns."""
    speaker_column: ClassVar[str | None] = None

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        """Describe a split of a bundle, from its options as a release records them. It may have no such split."""
        return OwnSplit()

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        """Put every row of a bundle in a split or in the drops.

        `rows` is in part order. It has `tables.ROWS` and the kind's own columns, less `meta`, plus `shard` and `row`.
        """
        if not self.has_named_splits:
            return Arrangement({self.training_split: rows})
        import pyarrow.compute as pc

        named, rows = rows[OWN_SPLIT].fill_null(self.training_split), rows.drop_columns(OWN_SPLIT)
        splits = dict.fromkeys([self.training_split, *pc.unique(named).to_pylist()])
        return Arrangement({name: rows.filter(pc.equal(named, name)) for name in splits})

    @classmethod
    def combine(cls, arranged: Mapping[str, Arrangement]) -> None:
        """Assign, in place, what spans the bundles of a dataset, such as labels. Runs once all are arranged."""

    def checks(self, splits: Mapping[str, pa.Table], survey: Survey) -> list[Check]:
        """Test this bundle's rows in the finished splits of a dataset."""
        return []


def spans_parts(kind: Arranger) -> bool:
    """Say whether a kind overrides any of `Arranger`. If so, it is given all of a bundle's rows at once, in memory."""
    ancestors = type(kind).__mro__
    owners = ancestors[: ancestors.index(Arranger)]
    return any(name in vars(owner) for owner in owners for name in ("arrange", "combine", "checks"))


_TRAINING = re.compile(r"(tr|train|training)([-_.\d].*)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(va|val|valid|validation|dev|test|eval|enroll|holdout|held_?out)([-_.\d].*)?", re.IGNORECASE)


def is_training(name: str) -> bool:
    return _TRAINING.fullmatch(name) is not None


def is_held_out(name: str) -> bool:
    return _HELD_OUT.fullmatch(name) is not None
