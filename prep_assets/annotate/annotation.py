"""What the steps of a bundle's `annotate` share."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from prep_assets.annotate.builtin import Measure
from prep_assets.annotate.channels import all_of, channels_to_encode
from prep_assets.annotate.options import StepOptions
from prep_assets.annotate.step import WHOLE, PiecewiseStep, Results, Row, SourceFile

OptionsT = TypeVar("OptionsT", bound=StepOptions)


@dataclass(frozen=True)
class Annotation(PiecewiseStep, Generic[OptionsT]):
    """A step whose results are labels. By default it describes each row that the steps before it have left."""

    options: OptionsT
    title: str
    """Gives `name`, which no other step of the bundle has."""
    folder: Path
    """The project's."""
    after: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of all steps before it."""

    labels_rows = True

    @property
    def name(self) -> str:
        return self.title

    @property
    def reads(self) -> tuple[str, ...]:
        return self.after

    @property
    def is_cutter(self) -> bool:
        """Whether it gives stretches to the recordings that have none."""
        return False

    @property
    def sets_bounds(self) -> bool:
        """Whether it may move rows, and so runs before the steps that only describe them."""
        return self.is_cutter

    @property
    @abstractmethod
    def revisions(self) -> dict[str, Any]:
        """The versions of its code and its weights."""

    @property
    @abstractmethod
    def credit(self) -> str:
        """What a data card names as the source of its fields."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"options": self.options.identity, **self.revisions}

    def row_groups(self, source: SourceFile, earlier: Results) -> list[list[Row]]:
        rows = self.rows(source, earlier)
        return [rows] if rows else []

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        assert source.cutting
        if self.is_cutter:
            return [whole_row(earlier)] if source.cutting.is_uncut(earlier) else []
        return [Row(row.stretch, self.reading(row)) for row in source.cutting.rows(earlier)]

    def reading(self, row: Row) -> dict[str, Any] | None:
        """Return those of a row's fields that this step reads. A change in them runs the step again on that row."""
        return None


def whole_row(earlier: Results) -> Row:
    """Ask about all of a recording: the mean of its channels or, if they cancel, the loudest."""
    return Row(all_of(channels_to_encode(WHOLE, earlier[Measure.name], 1)))
