"""What became of one uid in a release: its rows and their source, or why it was dropped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.format import Release
from prep_assets.inputs.json import loads, printable
from prep_assets.kinds import kind_named
from prep_assets.loading.stored import StoredSplit
from prep_assets.storage import concurrently
from prep_assets.store import Store


@dataclass
class Explanation:
    uid: str
    release: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    drops: list[dict[str, Any]] = field(default_factory=list)
    leaks: list[dict[str, Any]] = field(default_factory=list)
    """Those of its rows that leak from a held-out split and were kept, in the form of `drops`."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """Each part that held it, with what was found there."""


def explain(store: Store, release: Release, typed: str, bundle: str | None = None) -> Explanation:
    contents = store.contents(release)
    uid = kind_named(contents.kind).uid_for(printable(typed))
    told = Explanation(uid, release.number)

    def mentions(table: pa.Table) -> Iterator[tuple[int, dict[str, Any]]]:
        for position in pc.indices_nonzero(pc.equal(table["uid"].combine_chunks(), uid)).to_pylist():
            yield position, table.slice(position, 1).to_pylist()[0]

    for split, stored in contents.splits.items():
        rows = StoredSplit(store, contents, split)
        for position, row in mentions(store.table(stored.index, ["uid", "shard", "segment"])):
            shard = contents.shards[row["shard"]]
            place = {"bundle": shard.bundle, "part": shard.part, "split": split, "row": position}
            told.rows.append({**place, "segment": row["segment"], "meta": rows.meta(position)})

    def search(place: tuple[str, str]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        tables, where = contents.bundles[place[0]].parts[place[1]], {"bundle": place[0], "part": place[1]}
        sources = [{**where, **loads(row["facts"] or "{}")} for _, row in mentions(store.table(tables["uids"]))]
        return sources, [{**where, "split": None, **row} for _, row in mentions(store.table(tables["drops"]))]

    places = [(name, part) for name, summary in contents.bundles.items() for part in summary.parts]
    places = [place for place in places if bundle in (None, place[0])]
    for sources, drops in concurrently(search, places, when=store.root.remote):
        told.sources += sources
        told.drops += drops
    told.drops += [row for _, row in mentions(store.table(contents.drops))]
    if contents.leaks:
        told.leaks += [row for _, row in mentions(store.table(contents.leaks))]
    for found in (told.rows, told.drops, told.leaks):
        found[:] = [entry for entry in found if bundle in (None, entry["bundle"])]
    return told
