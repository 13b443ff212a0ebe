"""One release as two DuckDB tables, of its rows and of its drops, less all that has been taken down."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from prep_assets.browse.fields import Fields
from prep_assets.kinds import kind_named
from prep_assets.kinds.base import Kind, Reader
from prep_assets.maintenance.withheld import Withheld
from prep_assets.records.schema import SPEAKER_KEYS
from prep_assets.store import Store, sql
from prep_assets.store.format import Contents, Release

UIDS, CUTTING, CURATION = "uids", "cutting", "curation"
"""The stages of a drop: of a whole uid, of a row that was never stored, and of a stored row."""


@dataclass(frozen=True)
class Summary:
    """What all rows have in one field."""

    rows: int
    """How many have it."""
    distinct: int | None = None
    """An estimate. None for a list."""
    low: float | None = None
    high: float | None = None
    """Both are None unless the field is a number."""


@dataclass(eq=False)
class Catalog:
    """Made by `browse.load`. A row's `id` counts along the splits as they are stored, so a takedown changes none."""

    store: Store
    release: Release
    contents: Contents
    withheld: Withheld
    db: sql.Database
    name: str
    """Of the attached database that has the tables."""
    fields: Fields = field(default_factory=Fields)
    summaries: dict[str, Summary] = field(default_factory=dict)

    @property
    def rows(self) -> str:
        return f"{self.name}.rows"

    @property
    def drops(self) -> str:
        return f"{self.name}.drops"

    @cached_property
    def kind(self) -> type[Kind[Any]]:
        return kind_named(self.contents.kind)

    @cached_property
    def reader(self) -> Reader:
        return self.kind.reader(self.contents.layout)

    @cached_property
    def first_ids(self) -> dict[str, int]:
        """By split."""
        counts = (split.rows for split in self.contents.splits.values())
        return dict(zip(self.contents.splits, accumulate(counts, initial=0), strict=False))

    @cached_property
    def shard_numbers(self) -> dict[tuple[str, str], int]:
        """By bundle and part."""
        return {(shard.bundle, shard.part): number for number, shard in enumerate(self.contents.shards)}

    @property
    def speaker(self) -> str:
        """The field that says who speaks, if any does."""
        return next((name for name in SPEAKER_KEYS if name in self.fields), SPEAKER_KEYS[0])

    def value(self, name: str) -> str:
        """Return an expression for a field that the release may lack."""
        return self.fields[name].value if name in self.fields else "NULL::VARCHAR"

    def number(self, name: str) -> str:
        return self.fields[name].number if name in self.fields and not self.fields[name].is_list else "NULL::DOUBLE"

    @property
    def amounts(self) -> str:
        """The SQL that selects the count of some rows and their seconds."""
        return f"count(*) AS rows, coalesce(sum({self.number('duration')}), 0) AS seconds"

    def query(self, text: str, values: Sequence[Any] = ()) -> list[dict[str, Any]]:
        with sql.map_database_errors(), closing(self.db.cursor()) as cursor:
            found = cursor.execute(text, values)
            names = [name for name, *_ in found.description]
            return [dict(zip(names, row, strict=True)) for row in found.fetchall()]
