"""Reads and writes what a dataset remembers of its splits: hashes of what it held out, and of what it drew.

A release names the files of the memory as it stood once that release was out, so the two are published together. No
build can make these files again, so each is stored twice.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.backends import concurrently
from prep_assets.config.fields import TIMES, load_rows
from prep_assets.config.models import DatasetConfig
from prep_assets.errors import ConfigError, CorruptError, MissingError
from prep_assets.kinds.arranging import Arranger
from prep_assets.release.placements import Placement, SplitSettings
from prep_assets.release.row_runs import find_stretches, key_columns
from prep_assets.release.rules import Rules
from prep_assets.store import Store, paths, tables
from prep_assets.store.format import Contents, File, IndexPiece, Release, SplitMemory
from prep_assets.store.index import read_pieces
from prep_assets.store.split_memory import latest_memory
from prep_assets.store.tables import to_numpy

RECORDS = pa.schema(
    {
        "key": pa.uint64(),  # The hash of a uid, its content, its file, its `split_by` value or its speaker.
        "start_s": pa.float64(),  # Infinite, unless only a stretch of it is meant.
        "end_s": pa.float64(),
        "placement": pa.dictionary(pa.int32(), pa.string()),
    }
)
FILE_ROWS = 1 << 18
_SMALL_BYTES = 1 << 20
"""A last file under this size is written again with the new records, so that small releases do not pile up files."""


class Memory:
    def __init__(self, store: Store, dataset: str, kind: type[Arranger], *, afresh: bool) -> None:
        """`afresh` gives up on a file of which both copies are lost, and reads the releases that are kept instead."""
        self._store, self._dataset, self._kind, self._afresh = store, dataset, kind, afresh
        self._numbers = store.release_numbers(dataset)
        self.stored = latest_memory(store, dataset, self._numbers)
        self._lost: list[File] = []

    @property
    def warnings(self) -> list[str]:
        lost = "a file of what earlier releases held out is lost, so only the releases that are kept were remembered"
        return [lost] if self._lost else []

    def read(self) -> Iterator[pa.Table]:
        """Yield the stored `RECORDS`."""
        for file in self.stored.files if self.stored else ():
            try:
                yield self._table(file)
            except CorruptError:
                if not self._afresh:
                    raise
                self._lost.append(file)

    def recall(self) -> Iterator[pa.Table]:
        """Yield the `RECORDS` that the stored ones lack, from the releases themselves. Call it after `read`.

        Formats 1 and 2 have no memory. What counts there is the last build, and the edits that followed it.
        """
        if self.stored and not self._lost:
            return
        for number in reversed(self._numbers):
            with suppress(MissingError, CorruptError, ConfigError):  # It has been removed, or cannot be read.
                release = self._store.release(self._dataset, number)
                yield from _records_of(self._store, release, self._kind)
                if release.action == "build" and not self._lost:
                    return

    def extended(self, records: Iterable[pa.Table]) -> SplitMemory | None:
        """Store new records, and return the memory that has them too."""
        batches = iter(records)
        first = next(batches, None)
        if first is None and not self._lost:
            return self.stored
        before = self.stored or SplitMemory(0, [])
        files = [file for file in before.files if file not in self._lost]
        if first is not None:
            if files and files[-1].size < _SMALL_BYTES:
                first = pa.concat_tables([self._table(files.pop()), first])
            files += [self._put(tables.to_parquet(batch)) for batch in chain([first], batches)]
        return SplitMemory(before.version + 1, files)

    def _put(self, data: bytes) -> File:
        folder = paths.dataset(self._dataset).index
        suffixes = SplitMemory.SUFFIX, SplitMemory.COPY_SUFFIX
        return concurrently(lambda suffix: self._store.put(folder, suffix, data), suffixes)[0]

    def _table(self, file: File) -> pa.Table:
        """Read either copy of a file, and mend the other."""
        for number, copy in enumerate(SplitMemory.copies(file)):
            with suppress(MissingError, CorruptError):
                data = self._store.get(copy)
                if number or self._afresh:
                    self._put(data)
                return tables.from_parquet(data)
        raise CorruptError(
            f"{self._store.root / file.path} and its copy are both missing or damaged, so what {self._dataset!r} has "
            "held out is not known. Restore one, or run `prep-assets build --force` to remember only the releases "
            "that are kept."
        )


def spell(placement: Placement) -> str:
    return msgspec.json.encode(placement).decode()


def parse(text: str) -> Placement:
    return msgspec.json.decode(text, type=Placement)


def _records_of(store: Store, release: Release, kind: type[Arranger]) -> Iterator[pa.Table]:
    """Work out from a release's index what it would have recorded. Only its values of `split_by` are left out."""
    contents, settings = store.contents(release), release.settings
    try:
        config = DatasetConfig.model_validate(settings["dataset"])
        rules = Rules.of_release(config, settings["seed"], list(contents.splits), kind.speaker_column)
        parts = {name: summary.parts for name, summary in contents.bundles.items()}
        split_settings = SplitSettings(rules, kind, settings["bundles"], parts)
    except ValueError:  # Its bundles were of another kind.
        return
    for name, split in contents.splits.items() if rules.remembers else ():
        placements = [split_settings.placement(name, shard.bundle, shard.part) for shard in contents.shards]
        for shard, rows in _stored_rows(store, contents, split.pieces if any(placements) else []):
            placement = placements[shard]
            if placement:
                yield from _records_of_rows(rows, placement, rules)


def _stored_rows(store: Store, contents: Contents, pieces: list[IndexPiece]) -> Iterator[tuple[int, pa.Table]]:
    """Yield the number of each shard that some pieces point into, with the rows that they point at."""
    for piece in pieces:
        index = pa.concat_tables(read_pieces(store, [piece], ["shard", "row"]))
        for group in index.group_by("shard").aggregate([("row", "distinct")]).to_pylist():
            rows = load_rows(store, [contents.shards[group["shard"]]], (), TIMES)
            yield group["shard"], rows.take(group["row_distinct"])


def _records_of_rows(rows: pa.Table, placement: Placement, rules: Rules) -> Iterator[pa.Table]:
    """Give rows the keys that the view `keys` of `release.held_out` gives to runs."""
    keys = key_columns(rows, rules)
    whole = (np.full(len(rows), -np.inf), np.full(len(rows), np.inf))
    found, in_uid, in_file = [], whole, whole
    stretches = find_stretches(rows, rules)
    if stretches is not None:
        is_stretch = to_numpy(stretches["recording"].is_valid())
        times = (np.where(is_stretch, stretches["start_s"], -np.inf), np.where(is_stretch, stretches["end_s"], np.inf))
        if pc.any(stretches["is_own_uid"]).as_py():
            found.append((stretches["recording"], *times))
            in_file = times
        elif rules.remembers_times:
            in_uid = in_file = times
    found += [(keys["uid_key"], *in_uid), (rows["content"], *in_uid), (keys["file_key"], *in_file)]
    if placement.holds_out_speakers:
        found.append((keys["speaker_key"], *whole))
    for columns in found:
        records = pa.table([*columns, pa.repeat(spell(placement), len(rows)).dictionary_encode()], schema=RECORDS)
        yield records.filter(records["key"].is_valid())
