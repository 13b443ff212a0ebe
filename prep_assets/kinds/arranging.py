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
    """A bundle's rows, divided into the kind's own splits. `Arranger.arrange` returns one.

    Attributes:
        splits: The rows of each split, in their final order. A column that the kind adds, such as a label, goes into
            the index and into `meta(i)`.
        drops: The rows that are left out, as tables from `dropping`.
        extras: JSON-like data for `export`, which finds it in `contents.bundles[name].extras`.
        warnings: Messages to show the user.
        withheld: Rows of held-out speakers that are in no split. The dataset remembers them, so that no copy of one
            is ever trained on.

    Example:
        Arrangement({"train": rows[100:], "test": rows[:100]})
    """

    splits: dict[str, pa.Table]
    drops: list[pa.Table] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    withheld: pa.Table | None = None


class OwnSplit(NamedTuple):
    """How a kind fills one of its own splits. This decides how long a row that was held out stays held out.

    Attributes:
        settings: The JSON-like values of the options that choose the split's rows. When they change, rows that the
            split held out before may be trained on.
        is_drawn: Whether rows are put in the split at random. Each then stays in the drawn split in which it was first
            published.
        holds_out_speakers: Whether all other rows of the split's speakers are kept out of training too. The kind must
            then have a `speaker_column`.

    Example:
        OwnSplit(settings=[options["test_share"], seed], is_drawn=True)
    """

    settings: object = None
    is_drawn: bool = False
    holds_out_speakers: bool = False


def dropping(rows: pa.Table, reason: str, detail: str | pa.Array) -> pa.Table:
    """Mark rows as left out of a release, and return a table for `Arrangement.drops`.

    Args:
        rows: Some of the rows that `arrange` was given.
        reason: A short code to count them under, such as `too_short`.
        detail: The cause, for people: one text for all the rows, or an array with one for each.
    """
    import pyarrow as pa

    details = pa.repeat(detail, len(rows)) if isinstance(detail, str) else detail
    return rows.append_column("reason", pa.repeat(reason, len(rows))).append_column("detail", details)


class Arranger:
    """The methods of a kind that decide what spans its parts: splits, labels, order and checks.

    All are optional. By default, rows keep the order of their parts and form one training split. A kind that
    overrides `arrange`, `combine` or `checks` is given the whole index of a bundle at once, in memory.

    Attributes:
        training_split: The name of the kind's split for training.
        has_named_splits: Whether the sources name each row's split. The kind then stores that name in an extra column,
            `own_split`, in which null means the training split.
        splits_overlap: Whether the kind's own splits share uids by design, so that this is not reported as a leak.
        check_names: The name of each check that `checks` returns. With none, `checks` is not called.
        speaker_column: The column that names each row's speaker, for splits that hold out whole speakers.

    Example:
        def arrange(self, rows, survey):
            is_short = pc.less(rows["duration_s"], 1)
            short = dropping(rows.filter(is_short), "too_short", "it lasts under 1 s")
            return Arrangement({"train": rows.filter(pc.invert(is_short))}, drops=[short])
    """

    training_split: ClassVar[str] = "train"
    has_named_splits: ClassVar[bool] = False
    splits_overlap: ClassVar[bool] = False
    check_names: ClassVar[tuple[str, ...]] = ()
    speaker_column: ClassVar[str | None] = None

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        """Say how the kind fills one of its splits.

        Args:
            name: The split's name. The bundle may have no such split.
            options: The bundle's options as a release records them. That release may be an earlier one.
            seed: The project's seed.
        """
        return OwnSplit()

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        """Put every row of a bundle in a split or in the drops.

        Args:
            rows: The rows, in the order of their parts. The columns include `uid`, `segment`, `duration_s`, those of
                `Segment.columns`, and each row's place as `shard` and `row`. They do not include `meta`.
            survey: What `survey` returned.
        """
        if not self.has_named_splits:
            return Arrangement({self.training_split: rows})
        import pyarrow.compute as pc

        named, rows = rows[OWN_SPLIT].fill_null(self.training_split), rows.drop_columns(OWN_SPLIT)
        splits = dict.fromkeys([self.training_split, *pc.unique(named).to_pylist()])
        return Arrangement({name: rows.filter(pc.equal(named, name)) for name in splits})

    @classmethod
    def combine(cls, arranged: Mapping[str, Arrangement]) -> None:
        """Assign what spans all the bundles of a dataset, such as the numbers of labels.

        Args:
            arranged: What `arrange` returned, by the bundle's name. Change these in place.
        """

    def checks(self, splits: Mapping[str, pa.Table], survey: Survey) -> list[Check]:
        """Test a dataset before it is published. Return a `Check(name, passed, detail)` for each of `check_names`.

        Args:
            splits: This bundle's rows in each of the dataset's finished splits.
            survey: What `survey` returned.
        """
        return []


def spans_parts(kind: Arranger) -> bool:
    """Say whether a kind overrides a method that needs all of a bundle's rows at once, in memory."""
    ancestors = type(kind).__mro__
    owners = ancestors[: ancestors.index(Arranger)]
    return any(name in vars(owner) for owner in owners for name in ("arrange", "combine", "checks"))


_TRAINING = re.compile(r"(tr|train|training)([-_.\d].*)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(va|val|valid|validation|dev|test|eval|enroll|holdout|held_?out)([-_.\d].*)?", re.IGNORECASE)


def is_training(name: str) -> bool:
    return _TRAINING.fullmatch(name) is not None


def is_held_out(name: str) -> bool:
    return _HELD_OUT.fullmatch(name) is not None
