"""Finds the stored rows that were taken down. This needs the store alone, so readers use it too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep_assets.backends import concurrently
from prep_assets.errors import abbreviate
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import ALL_OF_IT, FILE_HASH, Exclusions, stretch_uid, times_of_row, whole_of
from prep_assets.store.format import Contents, File, Release
from prep_assets.store.tables import among, from_parquet, open_parquet, to_numpy
from prep_assets.store.takedown_format import Identity, Takedown, Times

_IDENTITIES = ("content", FILE_HASH)


class StoredRow(NamedTuple):
    """What a takedown needs to know of a row."""

    number: int
    """In its shard."""
    uid: str
    identity: Identity
    times: Times
    is_stretch: bool

    @property
    def name(self) -> str:
        """Name it as commands do: by its uid and, unless that has them or it has none, its times."""
        if whole_of(self.uid) != self.uid or self.times == ALL_OF_IT:
            return self.uid
        return stretch_uid(self.uid, *self.times)


def rows_at(file: pq.ParquetFile, numbers: Iterable[int]) -> list[StoredRow]:
    """Describe some rows of a shard's table."""
    numbers = list(numbers)
    if not numbers:
        return []
    names = [name for name in ("uid", *_IDENTITIES, "is_stretch", "meta") if name in file.schema_arrow.names]
    table, found = file.read(names, use_threads=False), []
    places = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(np.array(numbers, np.int64))])
    shared: dict[tuple[str, Identity], tuple[str, Identity]] = {}  # A takedown may hold a million rows.
    for number, row in zip(numbers, table.take(places).to_pylist(), strict=True):
        recording = row["uid"], (row["content"], row.get(FILE_HASH))
        uid, identity = shared.setdefault(recording, recording)
        times = times_of_row(uid, msgspec.json.decode(row["meta"]))
        found.append(StoredRow(number, uid, identity, times, bool(row.get("is_stretch")) or whole_of(uid) != uid))
    return found


def candidate_rows(rows_file: bytes, excluded: Exclusions) -> list[StoredRow]:
    """List a shard's rows of the recordings that some exclusions name, whether those take all of one or only a time."""
    file = open_parquet(rows_file)
    identities = [name for name in _IDENTITIES if name in file.schema_arrow.names] if excluded.contents else []
    table = file.read(["uid", *identities], use_threads=False)
    if not len(table):
        return []
    found = among(table["uid"], excluded.recordings)
    for name in identities:
        found = found | has_hash(table[name], excluded.sorted_contents)
    return rows_at(file, np.flatnonzero(found).tolist())


def has_hash(column: pa.ChunkedArray, ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Mark the rows whose hash is among the `ordered` ones, at a cost that follows the rows."""
    if not len(ordered):
        return np.zeros(len(column), bool)
    hashes = to_numpy(column.fill_null(0) if column.null_count else column)
    found: NDArray[np.bool_] = ordered[ordered.searchsorted(hashes) % len(ordered)] == hashes
    return found


def covered_rows(rows_file: bytes, excluded: Exclusions) -> list[StoredRow]:
    """List a shard's rows that were taken down."""
    return covered_among(candidate_rows(rows_file, excluded), excluded)


def covered_among(rows: Iterable[StoredRow], excluded: Exclusions) -> list[StoredRow]:
    return [row for row in rows if excluded.covers(row.uid, row.identity, row.times)]


def taken_down_rows(
    store: Store, release: Release, contents: Contents, read: Callable[[File], bytes] | None = None
) -> dict[int, NDArray[np.int64]]:
    """Find the rows of a release that have been taken down since it was published, in order, by their shard's number.

    A takedown lists the parts in which it found anything, so no other is read. `read` gives the release's files, if
    they are nearer at hand than in the store.
    """
    applied = set(release.takedowns)
    unknown = [path for path in store.takedown_paths() if paths.stem(path) not in applied]
    since = concurrently(lambda path: store.load(path, Takedown), unknown, when=store.root.remote)
    if not since:
        return {}

    get, shards = read or store.for_release(release).get, defaultdict[str, dict[str, int]](dict)
    for number, shard in enumerate(contents.shards):
        shards[shard.bundle][shard.part] = number
    suspects: dict[int, Exclusions] = {}
    for bundle, numbers in shards.items():
        parts = [takedown.parts_to_search(bundle, numbers) for takedown in since]
        excluded = _excluded_from(bundle, [each for each, own in zip(since, parts, strict=True) if own])
        suspects |= {numbers[part]: excluded for own in parts for part in own}

    def search(number: int) -> NDArray[np.int64]:
        covered = covered_rows(get(contents.shards[number].rows), suspects[number])
        return np.array([row.number for row in covered], np.int64)

    found = concurrently(search, sorted(suspects), when=store.root.remote)
    return {number: rows for number, rows in zip(sorted(suspects), found, strict=True) if len(rows)}


def _excluded_from(bundle: str, takedowns: Sequence[Takedown]) -> Exclusions:
    """Combine the takedowns that found something in a bundle. Another bundle's names count only if no content does."""
    by_name = [each for each in takedowns if each.bundle in (None, bundle) or not each.marks]
    return Exclusions.from_takedowns(by_name, takedowns)


def describe_taken_down(
    store: Store, release: Release, contents: Contents, read: Callable[[File], bytes] | None = None
) -> str | None:
    """Say which uids of a release have been taken down since it was published, if any have."""
    get, uids = read or store.for_release(release).get, set[str]()
    for shard, rows in taken_down_rows(store, release, contents, read).items():
        uids.update(from_parquet(get(contents.shards[shard].rows), ["uid"])["uid"].take(rows).to_pylist())
    if not uids:
        return None
    return (
        f"Release {release.number} of {release.dataset!r} holds uids that were taken down: {abbreviate(sorted(uids))}."
    )
