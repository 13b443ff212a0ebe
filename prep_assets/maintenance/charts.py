"""A data card's charts: rows and hours by split, dataset, speaker, language, tag, duration and score."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.backends import LocalLocation
from prep_assets.backends.local import map_os_errors
from prep_assets.config.conditions import split_lone_tags
from prep_assets.inputs.languages import language_code
from prep_assets.loading.stored import StoredSplit
from prep_assets.store import Store, sql
from prep_assets.store.format import Contents
from prep_assets.store.index import SCORES, read_pieces
from prep_assets.store.tables import to_numpy, values_of

_MAX_BARS = 20
_BINS = 16
_TITLES = {"dataset": "By dataset", "speaker": "By speaker", "lang": "By language", "tags": "By tag"}
_MICROSECONDS_AN_HOUR = 3600e6
_MAX_CHARTS = 12
_ROWS = pa.schema({SCORES: pa.string(), "duration_s": pa.float64()})
_AMOUNTS = "sum(rows), fsum(hours)"


@dataclass
class Bar:
    label: str
    rows: int
    hours: float


def count_rows(
    store: Store, contents: Contents, *, keeps_speaker: bool = False
) -> tuple[dict[str, list[Bar]], list[Bar]]:
    """Return the bars of each chart by its title, and the bars of the rows' durations.

    One pass over the index gives them all, unless a bundle `keeps_speaker` as a field of its metadata alone.
    """
    charts = {"By split": [Bar(name, split.rows, split.seconds / 3600) for name, split in contents.splits.items()]}
    durations = []
    with map_os_errors(LocalLocation(tempfile.gettempdir())), ExitStack() as files:
        groups = {column: _Groups(column, files.enter_context(tempfile.TemporaryFile())) for column in _TITLES}
        in_metadata = ["speaker"] if keeps_speaker else []
        for rows in read_pieces(store, contents.pieces, [*groups.keys() - in_metadata, "duration_s"]):
            microseconds = _microseconds(rows)
            for column in groups.keys() - in_metadata:
                values = rows[column].chunk(0) if column in rows.column_names else pa.nulls(len(rows), pa.string())
                groups[column].add(values, microseconds)
            durations.append(np.unique(to_numpy(rows["duration_s"].drop_null()), return_counts=True))
        for split in contents.splits if keeps_speaker else ():
            for rows in StoredSplit(store, contents, split).fields(["speaker", "duration_s"]):
                groups["speaker"].add(rows["speaker"].combine_chunks(), _microseconds(rows))
        charts |= {_TITLES[column]: each.bars() for column, each in groups.items()}
    return charts, _duration_bars([each for each in durations if len(each[0])])


def rows_by_bundle(store: Store, contents: Contents) -> Counter[str]:
    """Count each bundle's rows. They outnumber its segments if those are cut into chunks, or used more than once."""
    counts = Counter[str]()
    for rows in read_pieces(store, contents.pieces, ["shard"]):
        for shard, count in zip(*np.unique(to_numpy(rows["shard"]), return_counts=True), strict=True):
            counts[contents.shards[shard].bundle] += int(count)
    return counts


def _microseconds(rows: pa.Table) -> NDArray[np.float64]:
    """Return each row's duration as a whole number, so that sums are exact in any order."""
    seconds: NDArray[np.float64] = to_numpy(rows["duration_s"].fill_null(0.0))
    return np.round(seconds * 1e6)


class _Groups:
    """The rows and the time under each value of a column. A row counts once in a bar.

    Which values share a bar is known only at the end, so the values of each run of equal rows are kept in `file`.
    """

    def __init__(self, field: str, file: IO[bytes]) -> None:
        self._field, self._file, self._batches = field, file, 0
        self._tag_spellings: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._totals = np.zeros((2, 0))
        self._unset = np.zeros(2)

    def add(self, column: pa.Array, microseconds: NDArray[np.float64]) -> None:
        starts = _run_starts(column)
        amounts = np.stack([np.diff(starts, append=len(column)), np.add.reduceat(microseconds, starts)])
        values, runs = values_of(column.take(starts))
        if self._field == "tags":
            tags, their_runs, was_split = split_lone_tags(values, runs)
            values = pa.concat_arrays([values.filter(~was_split), tags])
            runs = np.concatenate([runs[~was_split], their_runs])
        spelled = values.dictionary_encode()
        labels = pa.array(map(self._label, spelled.dictionary.to_pylist()), pa.string())
        encoded = labels.dictionary_encode().take(spelled.indices)
        names = encoded.dictionary.to_pylist()
        width = max(len(names), 1)
        pairs = np.sort(runs * width + to_numpy(encoded.indices))
        runs, which = np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], width)

        numbers = np.array([self._numbers.setdefault(name, len(self._numbers)) for name in names], np.int32)
        if len(self._numbers) > self._totals.shape[1]:
            self._totals = np.pad(self._totals, [(0, 0), (0, len(self._numbers))])
        self._totals[:, numbers] += [np.bincount(which, each[runs]) for each in amounts]
        self._unset += np.delete(amounts, runs, axis=1).sum(axis=1)
        for array in (amounts, runs.astype(np.int32), numbers[which]):
            np.save(self._file, array)
        self._batches += 1

    def _label(self, value: str) -> str:
        """Name a value's bar: a language by its code, and a tag by the first of its spellings to be met."""
        if self._field == "lang":
            return language_code(value) or value
        return self._tag_spellings.setdefault(value.strip().casefold(), value) if self._field == "tags" else value

    def bars(self) -> list[Bar]:
        """Return the largest groups, then the rest together, then the rows with no value."""
        names = list(self._numbers)
        order = np.lexsort(-self._totals[:, : len(names)])
        shown = order[:_MAX_BARS] if len(names) > _MAX_BARS + 1 else order
        bars = [_bar(names[number], self._totals[:, number]) for number in shown]
        if others := len(names) - len(shown):
            bars.append(_bar(f"({others:,} others)", self._with_any_but(shown)))
        if bars and self._unset[0]:
            bars.append(_bar("(none)", self._unset))
        return bars

    def _with_any_but(self, shown: NDArray[np.int64]) -> NDArray[np.float64]:
        total = np.zeros(2)
        self._file.seek(0)
        for _ in range(self._batches):
            amounts, runs, numbers = (np.load(self._file) for _ in range(3))
            counted = np.zeros(amounts.shape[1], bool)
            counted[runs[~np.isin(numbers, shown)]] = True
            total += amounts[:, counted].sum(axis=1)
        return total


def _bar(label: str, amounts: Iterable[float]) -> Bar:
    rows, microseconds = amounts
    return Bar(label, int(rows), float(microseconds) / _MICROSECONDS_AN_HOUR)


def _run_starts(column: pa.Array) -> NDArray[np.int64]:
    """Find the rows that may differ from the one before. Most do not, since a uid's rows are neighbours."""
    keys = [column]
    if pa.types.is_list(column.type):
        joined = pc.binary_join(column.cast(pa.list_(pa.binary())), b"\xff")  # No UTF-8 text holds that byte.
        keys = [joined, pc.list_value_length(column)]
    differs = np.zeros(len(column), bool)
    differs[0] = True
    for key in keys:
        differs[1:] |= to_numpy(pc.not_equal(key[1:], key[:-1]).fill_null(True))
    return np.flatnonzero(differs)


def round_width(span: float, bins: int = _BINS) -> float:
    """Choose a round width for the bins of a histogram over `span`, of which there are to be at most about `bins`."""
    least = span / bins
    power = 10 ** np.floor(np.log10(least))
    return float(min(digit * power for digit in (1, 2, 5, 10) if digit * power >= least))


def _duration_bars(batches: list[tuple[NDArray[np.float64], NDArray[np.int64]]]) -> list[Bar]:
    """Make a histogram, from each batch's distinct durations in order and the number of rows that have each."""
    longest = max((seconds[-1] for seconds, _ in batches), default=0)
    if not longest:
        return []
    shortest = min(seconds[0] for seconds, _ in batches)
    if shortest == longest:
        count = sum(int(rows.sum()) for _, rows in batches)
        return [Bar(f"{longest:g} s", count, float(count * longest) / 3600)]
    width = round_width(longest)
    bins = range(int(shortest // width), int(longest // width) + 1)
    counts, hours = np.zeros((2, bins.stop))
    for seconds, rows in batches:
        which = (seconds // width).astype(np.int64)
        counts += np.bincount(which, rows, bins.stop)
        hours += np.bincount(which, rows * seconds, bins.stop) / 3600
    return [Bar(f"{n * width:g} to {(n + 1) * width:g} s", int(counts[n]), float(hours[n])) for n in bins]


def score_charts(store: Store, contents: Contents) -> dict[str, list[Bar]]:
    """Return the bars of the first columns by their titles: a histogram of numbers, or else the commonest values."""
    is_numeric: dict[str, bool] = {}
    for table in (table for bundle in contents.bundles.values() for table in bundle.scores):
        is_numeric |= {column: is_numeric.get(column, True) and column in table.numeric for column in table.columns}
    if not is_numeric:
        return {}
    charts = {}
    with sql.database() as db:
        sql.load(db, "scored", _ROWS, read_pieces(store, contents.pieces, _ROWS.names))
        for column in list(is_numeric)[:_MAX_CHARTS]:
            value = f"json_extract_string({SCORES}, ?)"
            query = f"""
                CREATE OR REPLACE TABLE counts AS
                SELECT {f"TRY_CAST({value} AS DOUBLE)" if is_numeric[column] else value} AS value, count(*) AS rows,
                    fsum(coalesce(duration_s, 0)) / 3600 AS hours
                FROM (SELECT if(json_valid({SCORES}), {SCORES}, NULL) AS {SCORES}, duration_s FROM scored) GROUP BY 1
            """
            db.execute(query, ["/" + column.replace("~", "~0").replace("/", "~1")])
            bars = _histogram(db) if is_numeric[column] else _commonest(db)
            unset = db.execute("SELECT '(none)', rows, hours FROM counts WHERE value IS NULL").fetchall()
            charts[f"By {column}, a score"] = [*bars, *(Bar(*each) for each in unset)]
    return charts


def _histogram(db: sql.Database) -> list[Bar]:
    ((distinct, span),) = db.execute("SELECT count(value), max(value) - min(value) FROM counts").fetchall()
    if distinct <= _MAX_BARS or not math.isfinite(span):
        found = db.execute(f"FROM counts WHERE value IS NOT NULL ORDER BY value LIMIT {_MAX_BARS}").fetchall()
        return [Bar(f"{value:.15g}", rows, hours) for value, rows, hours in found]
    width = round_width(span)
    query = f"SELECT floor(value / ? + 1e-9), {_AMOUNTS} FROM counts WHERE value IS NOT NULL GROUP BY 1 ORDER BY 1"
    bins = db.execute(query, [width]).fetchall()
    return [Bar(f"{n * width:.12g} to {(n + 1) * width:.12g}", rows, hours) for n, rows, hours in bins]


def _commonest(db: sql.Database) -> list[Bar]:
    ranked = "FROM counts WHERE value IS NOT NULL ORDER BY rows DESC, value"
    bars = [Bar(value[:80], rows, hours) for value, rows, hours in db.execute(f"{ranked} LIMIT {_MAX_BARS}").fetchall()]
    ((others, rows, hours),) = db.execute(f"SELECT count(*), {_AMOUNTS} FROM ({ranked} OFFSET {_MAX_BARS})").fetchall()
    return [*bars, Bar(f"({others:,} others)", rows, hours)] if others else bars
