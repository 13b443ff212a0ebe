"""Makes a table of a view's rows: of the index's columns, and of metadata, which has no fixed keys or types."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.fields import QUALITY, column_for, first_texts, is_scored, with_scores
from prep_assets.errors import printable
from prep_assets.inputs.json import dumps
from prep_assets.loading.view import View
from prep_assets.store.index import SCORES

if TYPE_CHECKING:
    import pandas as pd

ReadMeta = Callable[[int], dict[str, Any]]

_SUMMARY_COLUMNS = ("uid", "segment", "dataset", "duration_s", "lang", "tags", "quality")
_BATCH_ROWS = 1 << 14
_NO_COMMON_TYPE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError)


class _MetaColumns(NamedTuple):
    rows: int
    columns: dict[str, pa.Array]


def to_arrow(view: View, meta: ReadMeta | None) -> pa.Table:
    table = _index_columns(view, with_speaker=meta is None)
    if meta:
        for name, column in _metadata_columns(meta, view.stored_order(), table.column_names).items():
            table = table.append_column(name, column)
    return table


def to_pandas(view: View, meta: ReadMeta | None) -> "pd.DataFrame":
    import pandas as pd

    frame: pd.DataFrame = _index_columns(view, with_speaker=meta is None).to_pandas()
    if meta is None:
        return frame
    order = view.stored_order()
    decoded = pd.DataFrame([_encodable(meta(row)) for row in order], index=order)
    return frame.join(decoded.drop(columns=frame.columns, errors="ignore"))


def _index_columns(view: View, with_speaker: bool) -> pa.Table:
    """Return the columns that need no shard, in chunks: one array of all rows' strings could overflow.

    Where the metadata is read, `speaker` is left to it, since only some kinds put theirs in the index.
    """
    index, selected = view.stored.index, view.selected
    optional = ("task", "speaker") if with_speaker else ("task",)
    names = [*_SUMMARY_COLUMNS, *(name for name in optional if name in index.names)]
    ascending = None if selected is None else np.sort(selected)
    kept, first = [], 0
    for batch in index.batches([*names, *({SCORES} & set(index.names))]):
        rows = with_scored_quality(batch).select(names)
        if ascending is None:
            kept.append(rows)
        else:
            low, high = ascending.searchsorted([first, first + len(rows)])
            kept.append(rows.take(ascending[low:high] - first))
        first += len(rows)
    table = pa.concat_tables(kept or [index.schema.empty_table()]).select(names)
    if selected is not None and len(selected) > 1 and selected[0] > selected[1]:
        table = table[::-1]
    shards = view.numbers("shard")
    for name in ("bundle", "part"):
        labels = pa.array([getattr(shard, name) for shard in view.stored.shards], pa.string())
        table = table.append_column(name, labels.take(shards))
    return table


def with_scored_quality(rows: pa.Table) -> pa.Table:
    """Put a score table's `quality` in the column of that name, if these rows of the index have one."""
    scored = with_scores(rows, [QUALITY])
    if not is_scored(scored, QUALITY):
        return rows
    quality = first_texts(column_for(scored, QUALITY)).cast(pa.float64())
    return rows.set_column(rows.column_names.index(QUALITY), QUALITY, quality)


def _metadata_columns(
    meta: ReadMeta, order: NDArray[np.intp], leave_out: Collection[str]
) -> dict[str, pa.ChunkedArray]:
    """Return a column for each key, reading rows in `order`. Values of no common type become text, as JSON."""
    batches: list[_MetaColumns] = []
    for first in range(0, len(order), _BATCH_ROWS):
        metas = [meta(row) for row in order[first : first + _BATCH_ROWS].tolist()]
        keys = dict.fromkeys(key for each in metas for key in each if key not in leave_out)
        columns = {printable(key): _array([each.get(key) for each in metas]) for key in keys}
        batches.append(_MetaColumns(len(metas), columns))
    names, places = dict.fromkeys(name for batch in batches for name in batch.columns), np.argsort(order)
    return {name: _join(batches, name).take(places) for name in names}


def _encodable(meta: dict[str, Any]) -> dict[str, Any]:
    """Escape the halves of emoji that scraped text can hold, and that a column of strings cannot."""
    return {key: printable(value) if isinstance(value, str) else value for key, value in meta.items()}


def _array(values: list[Any]) -> pa.Array:
    try:
        array = pa.array(values)
    except _NO_COMMON_TYPE:
        return _as_text(values)
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def _as_text(values: Sequence[Any]) -> pa.Array:
    texts = (each if each is None or isinstance(each, str) else dumps(each).decode() for each in values)
    return pa.array([text and printable(text) for text in texts], pa.large_string())


def _join(batches: list[_MetaColumns], name: str) -> pa.ChunkedArray:
    parts = [batch.columns.get(name, pa.nulls(batch.rows)) for batch in batches]
    try:
        return pa.concat_tables([pa.table({name: part}) for part in parts], promote_options="permissive")[name]
    except _NO_COMMON_TYPE:
        return pa.chunked_array([_as_text(part.to_pylist()) for part in parts])
