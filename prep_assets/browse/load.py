"""Fills a release's catalog, in one pass over its index, its shards' metadata and its drops, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.backends.base import REQUESTS_AT_ONCE, map_ahead
from prep_assets.browse.catalog import CURATION, CUTTING, UIDS, Catalog, Summary
from prep_assets.browse.fields import Field
from prep_assets.config.fields import IS_STRETCH, may_suggest
from prep_assets.inputs.json import loads
from prep_assets.loading.cache import ReaderCache
from prep_assets.loading.index import places_by_shard
from prep_assets.loading.stored import StoredSplit
from prep_assets.maintenance.lookup import index_drops
from prep_assets.maintenance.rows import searchable
from prep_assets.maintenance.withheld import TAKEN_DOWN_SINCE
from prep_assets.store import sql
from prep_assets.store.exclusions import TAKEN_DOWN
from prep_assets.store.format import File
from prep_assets.store.index import INDEX_DROPS, SCORES
from prep_assets.store.tables import conform, open_parquet, to_numpy

_BATCH_ROWS = 1 << 13
_HELD_BYTES = 48 << 20
_NUMBER = "_number"
"""A column that is added to the index, of each row's number in its split."""
_IN_SHARDS = pa.schema({"meta": pa.string(), IS_STRETCH: pa.bool_()})
_DROPS = pa.schema([("id", pa.int64()), ("stage", pa.string()), *INDEX_DROPS, ("stretch", pa.string())])


def load(catalog: Catalog, cache: ReaderCache | None, progress: Callable[[int], None]) -> None:
    """Create the tables. `progress` is told of each batch's rows, and may raise to stop the work."""
    with sql.map_database_errors(), closing(catalog.db.cursor()) as db:
        table, taken_down = _RowsTable(catalog, db), []
        for split in catalog.contents.splits:
            stored = StoredSplit(catalog.store, catalog.contents, split, cache=cache)
            for index in _batches(stored, split):
                is_gone = catalog.withheld.among(index)
                if is_gone.any():
                    taken_down.append(_as_drops(index.filter(is_gone)))
                if not is_gone.all():
                    table.append(_converted(catalog, stored, index.filter(~is_gone), catalog.first_ids[split]))
                progress(len(index))
        table.flush()
        catalog.fields.add_fallbacks()
        sql.load(db, catalog.drops, _DROPS, _numbered_drops(catalog, taken_down))
        db.execute(f"CHECKPOINT {catalog.name}")  # This compresses the last rows too.
    catalog.summaries = {name: _summary(catalog, field) for name, field in catalog.fields.items()}


class _RowsTable:
    """Gains a column whenever a field does."""

    def __init__(self, catalog: Catalog, db: sql.Database) -> None:
        self._catalog, self._db, self._created, self._held = catalog, db, set[str](), list[pa.Table]()
        db.execute(f"CREATE TABLE {catalog.rows} (id BIGINT, {IS_STRETCH} BOOLEAN, searched VARCHAR)")

    def append(self, rows: pa.Table) -> None:
        self._held.append(rows)
        if sum(each.nbytes for each in self._held) > _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        for field in self._catalog.fields.values():
            for (_, form), column in field.columns.items():
                if column not in self._created:
                    self._db.execute(f"ALTER TABLE {self._catalog.rows} ADD COLUMN {column} {form}")
                    self._created.add(column)
        if self._held:
            self._db.register("held", pa.concat_tables(self._held, promote_options="default"))
            self._db.execute(f"INSERT INTO {self._catalog.rows} BY NAME FROM held")
            self._db.unregister("held")
            self._held = []


def _batches(stored: StoredSplit, split: str) -> Iterator[pa.Table]:
    """Yield a split's index a few rows at a time, with each row's number, split, bundle and part."""
    labels = {name: pa.array([getattr(shard, name) for shard in stored.shards]) for name in ("bundle", "part")}
    first = 0
    for batch in stored.index.batches(stored.column_names):
        for start in range(0, len(batch), _BATCH_ROWS):
            index = batch.slice(start, _BATCH_ROWS)
            added = {_NUMBER: np.arange(first, first + len(index)), "split": pa.repeat(split, len(index))}
            added |= {name: names.take(index["shard"]) for name, names in labels.items()}
            yield pa.table({name: index[name] for name in index.column_names} | added)
            first += len(index)


def _converted(catalog: Catalog, stored: StoredSplit, index: pa.Table, first_id: int) -> pa.Table:
    index = index.sort_by([("shard", "ascending"), ("row", "ascending")])  # So each shard is opened once.
    in_shards, numbers = pa.concat_tables(_in_shards(stored, index)), to_numpy(index[_NUMBER])
    metas = [loads(text or "{}") for text in in_shards["meta"].to_pylist()]
    scores = [loads(text or "{}") for text in index[SCORES].to_pylist()] if SCORES in index.column_names else []
    searched: list[str | None] = []
    for number, meta, scored in zip(numbers.tolist(), metas, scores or [{}] * len(metas), strict=True):
        if (text := catalog.reader.text(stored, number, meta | scored if scored else meta)) is not None:
            meta["text"] = text
        searched.append(text and searchable(text))
    visible = [name for name in index.column_names if may_suggest(name) and name != _NUMBER]
    columns = catalog.fields.columns_of(index.select(visible), metas, scores)
    columns |= {"id": numbers + first_id, IS_STRETCH: in_shards[IS_STRETCH], "searched": pa.array(searched, "string")}
    return pa.table(columns).sort_by("id")


def _in_shards(stored: StoredSplit, index: pa.Table) -> Iterator[pa.Table]:
    """Read the columns that only shards have, for rows of the index that are sorted by shard and row."""
    by_shard, row_numbers = places_by_shard(index), to_numpy(index["row"])
    stored.files.prefetch(stored.shards[number].rows for number in by_shard)
    for number, own in by_shard.items():
        file, places = stored.shards[number].rows, row_numbers[own]
        table = open_parquet(pa.py_buffer(stored.files.read(file)))
        firsts = np.cumsum([0, *(table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))])
        groups = firsts.searchsorted(places, "right") - 1
        for group in np.unique(groups).tolist():  # A shard of text may be too large to decode whole.
            rows = table.read_row_group(group, _IN_SHARDS.names, use_threads=False)
            rows = rows.take(places[groups == group] - firsts[group])
            yield conform({name: rows[name] for name in rows.column_names}, _IN_SHARDS)


def _as_drops(index: pa.Table) -> pa.Table:
    """Describe rows that have been taken down as `explain` does."""
    columns = {name: index[name] for name in ("bundle", "part", "split", "uid", "segment")}
    texts = {"reason": TAKEN_DOWN, "detail": TAKEN_DOWN_SINCE}
    return pa.table(columns | {name: pa.repeat(text, len(index)) for name, text in texts.items()})


def _numbered_drops(catalog: Catalog, taken_down: list[pa.Table]) -> Iterator[pa.Table]:
    """Yield all drops. The rows that were taken down since come last, so that the others keep their numbers."""
    published = chain(_part_drops(catalog), index_drops(catalog.store, catalog.contents))
    first = 0
    for drops in chain(map(catalog.withheld.blanked, published), taken_down):
        columns = {"id": np.arange(first, first + len(drops)), "stage": pa.repeat(CURATION, len(drops))}
        yield conform(columns | {name: drops[name] for name in drops.column_names}, _DROPS)
        first += len(drops)


def _part_drops(catalog: Catalog) -> Iterator[pa.Table]:
    store, owners = catalog.store, defaultdict[File, list[tuple[str, str]]](list)
    for bundle, summary in catalog.contents.bundles.items():
        for part, tables in summary.parts.items():
            owners[tables["drops"]].append((bundle, part))  # Parts that dropped nothing share one file.
    read = map_ahead(store.table, owners, REQUESTS_AT_ONCE) if store.root.remote else map(store.table, owners)
    for drops, own in zip(read, owners.values(), strict=True):
        if not len(drops):
            continue
        for bundle, part in own:
            added = {"bundle": pa.repeat(bundle, len(drops)), "part": pa.repeat(part, len(drops))}
            added["stage"] = pc.if_else(drops["segment"].is_null(), UIDS, CUTTING)
            yield pa.table({name: drops[name] for name in drops.column_names} | added)


def _summary(catalog: Catalog, field: Field) -> Summary:
    distinct = "NULL" if field.is_list else f"approx_count_distinct({field.value})"
    (found,) = catalog.query(f"SELECT count({field.value}) AS rows, {distinct} AS distinct FROM {catalog.rows}")
    if field.is_list or field.is_name:
        return Summary(**found)
    (numbers,) = catalog.query(
        "SELECT count(*) AS count, min(value) AS low, max(value) AS high "
        f"FROM (SELECT {field.number} AS value FROM {catalog.rows}) WHERE isfinite(value)"
    )
    # The majority decides, since a table may give its numbers as text, with "n/a" among them, and a band may be "311".
    is_numeric = 2 * numbers["count"] > found["rows"]
    return Summary(**found, low=numbers["low"], high=numbers["high"]) if is_numeric else Summary(**found)
