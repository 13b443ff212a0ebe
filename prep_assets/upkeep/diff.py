"""What differs between two releases: uids and hours added, removed and changed, and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from prep_assets.format import Contents, Release
from prep_assets.hashing import hash64
from prep_assets.store import Store

_IDENTITY = ["bundle", "uid"]
_ASPECTS = {"data": ["content"], "segments": ["segment", "duration_s"], "metadata": ["meta"], "split": ["split"]}


@dataclass
class Change:
    uids: int = 0
    hours: float = 0.0
    """For changed uids, the hours gained."""


@dataclass
class Difference:
    dataset: str
    a: int
    b: int
    added: list[dict[str, Any]] = field(default_factory=list)
    removed: list[dict[str, Any]] = field(default_factory=list)
    changed: list[dict[str, Any]] = field(default_factory=list)
    """Each also says `what`: its data, segments, metadata or split."""
    datasets: dict[str, dict[str, Change]] = field(default_factory=dict)
    """By the rows' `dataset`, and then by `added`, `removed` and `changed`."""
    settings: dict[str, list[Any]] = field(default_factory=dict)
    """The value in each release, by dotted key."""


def compare(store: Store, a: Release, b: Release) -> Difference:
    """Reads the two indexes, and a shard's rows only where a uid's place in the store has changed."""
    told = Difference(a.dataset, a.number, b.number)
    settings = [dict(_flattened(release.settings, "")) for release in (a, b)]
    for key in sorted({*settings[0], *settings[1]}):
        if settings[0].get(key) != settings[1].get(key):
            told.settings[key] = [each.get(key) for each in settings]

    sides = [store.contents(release) for release in (a, b)]
    old, new = (_index(store, contents) for contents in sides)
    places = [_signatures(rows, ["file", "row", "split", "duration_s"]) for rows in (old, new)]
    moved = _differing(*places)
    details = [_with_details(store, each, _of(rows, moved)) for each, rows in zip(sides, (old, new), strict=True)]
    what: dict[tuple[str, str], list[str]] = {}
    for aspect, columns in _ASPECTS.items() if len(moved) else ():
        # Gaining a segment is no change of split, nor of data.
        distinct = [rows if aspect == "segments" else rows.drop_duplicates(_IDENTITY + columns) for rows in details]
        for identity in _differing(*(_signatures(rows, columns) for rows in distinct)):
            what.setdefault(identity, []).append(aspect)

    added, removed = places[1].index.difference(places[0].index), places[0].index.difference(places[1].index)
    told.added, told.removed = ([{"bundle": name, "uid": uid} for name, uid in each] for each in (added, removed))
    told.changed = [{"bundle": name, "uid": uid, "what": what[name, uid]} for name, uid in sorted(what)]
    before = _of(old, list(what))
    groups = {
        "added": _of(new, added),
        "removed": _of(old, removed),
        "changed": pd.concat([before.assign(duration_s=-before["duration_s"]), _of(new, list(what))]),
    }
    for fate, rows in groups.items():
        for name, own in rows.groupby("dataset"):
            change = Change(len(own.drop_duplicates(_IDENTITY)), round(own["duration_s"].sum().item(), 6) / 3600 + 0.0)
            told.datasets.setdefault(name, {each: Change() for each in groups})[fate] = change
    return told


def _flattened(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _flattened(each, f"{key}.{name}" if key else name)
    else:
        yield key, value


def _index(store: Store, contents: Contents) -> pd.DataFrame:
    columns = ["uid", "segment", "dataset", "duration_s", "shard", "row"]
    splits = [store.table(each.index, columns).to_pandas().assign(split=name) for name, each in contents.splits.items()]
    rows = pd.concat(splits, ignore_index=True) if splits else pd.DataFrame(columns=[*columns, "split"])
    shards = rows["shard"].to_numpy(np.int64)
    bundles = np.array([shard.bundle for shard in contents.shards], object)
    files = np.array([hash64(shard.rows.path) for shard in contents.shards], np.uint64)
    return rows.assign(bundle=bundles[shards], file=files[shards], duration_s=rows["duration_s"].fillna(0.0))


def _with_details(store: Store, contents: Contents, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the hashes of each row's data and metadata."""
    hashes = {name: np.zeros(len(rows), np.uint64) for name in ("content", "meta")}
    for number, places in rows.groupby("shard").indices.items():
        stored = store.table(contents.shards[number].rows, list(hashes)).take(rows["row"].to_numpy()[places])
        hashes["content"][places] = stored["content"].to_numpy()
        hashes["meta"][places] = [hash64(meta or "") for meta in stored["meta"].to_pylist()]
    return rows.assign(**hashes)


def _signatures(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """A hash for each uid, of these columns of all its rows in any order."""
    hashes = pd.util.hash_pandas_object(rows[columns], index=False)
    return hashes.groupby([rows[name] for name in _IDENTITY], sort=False).sum()


def _differing(old: pd.Series, new: pd.Series) -> pd.Index:
    old, new = old.align(new, join="inner")
    return old.index[old.to_numpy() != new.to_numpy()]


def _of(rows: pd.DataFrame, identities: Any) -> pd.DataFrame:
    return rows[pd.MultiIndex.from_frame(rows[_IDENTITY]).isin(identities)] if len(identities) else rows[:0]
