"""The view of one recording: its rows and drops in order of time, and its near copies."""

from collections.abc import Iterator
from itertools import islice

from prep_assets import similar
from prep_assets.browse.catalog import Catalog
from prep_assets.browse.drops import drops_in_order
from prep_assets.browse.fields import Sql
from prep_assets.browse.jobs import Progress
from prep_assets.browse.rows import Json, rows_in_order
from prep_assets.errors import MissingError
from prep_assets.release.recordings import Recordings, TokenShard
from prep_assets.store.exclusions import STRETCH_MARK, whole_of
from prep_assets.store.tables import among

_MOST_ITEMS = 5000
_MOST_COPIES = 50
_QUICK_BYTES = 64 << 20
_QUICK_SHARDS = 200
"""A release that is no larger than both is searched for copies without being asked."""


def timeline(catalog: Catalog, bundle: str, uid: str) -> Json:
    """Return the rows and the drops of a uid, and those of the stretches of it that are uids themselves."""
    items = _items(catalog, bundle, whole_of(uid), _MOST_ITEMS + 1)
    if not items:
        raise MissingError(f"Release {catalog.release.number} has no uid {uid!r} in the bundle {bundle!r}.")
    size = sum(file.size for shard in catalog.contents.shards for file in shard.files)
    return {
        "uid": whole_of(uid),
        "items": items[:_MOST_ITEMS],
        "is_cut_short": len(items) > _MOST_ITEMS,
        "has_tokens": catalog.kind.soundtrack(catalog.contents.layout) is not None,
        "is_quick_to_search": size <= _QUICK_BYTES and len(catalog.contents.shards) <= _QUICK_SHARDS,
    }


def _tests(catalog: Catalog, bundle: str, uid: str) -> tuple[Sql, Sql]:
    """Return the SQL tests that find one recording: among the rows, and among the drops."""
    test, values = "{0} = ? AND ({1} = ? OR starts_with({1}, ?))", (bundle, uid, uid + STRETCH_MARK)
    of_rows = test.format(catalog.value("bundle"), catalog.value("uid"))
    return Sql(of_rows, values), Sql(test.format("bundle", "uid"), values)


def _items(catalog: Catalog, bundle: str, uid: str, limit: int) -> list[Json]:
    rows, drops = _tests(catalog, bundle, uid)
    items = rows_in_order(catalog, rows, "id", limit) + drops_in_order(catalog, drops, limit)
    return sorted(items, key=lambda each: each["start"])


def near_copies(catalog: Catalog, bundle: str, uid: str, progress: Progress) -> Json:
    """Search the release for the recordings that `takedown --similar` would take with this one."""
    copies = list(islice(_copies(catalog, bundle, whole_of(uid), progress), _MOST_COPIES + 1))
    return {
        "items": sorted(copies[:_MOST_COPIES], key=lambda each: -each["score"]),
        "is_cut_short": len(copies) > _MOST_COPIES,
    }


class _Corpus:
    def __init__(self, recordings: Recordings, progress: Progress) -> None:
        self._recordings, self._progress = recordings, progress
        progress.total = len(recordings.shards)

    def keys(self, part: str) -> similar.Keys:
        self._progress.advance(1)
        return self._recordings.keys(int(part))

    def tokens(self, part: str, recording: int) -> similar.Tokens:
        return self._recordings.tokens(int(part), recording)


def _copies(catalog: Catalog, bundle: str, uid: str, progress: Progress) -> Iterator[Json]:
    contents, main = catalog.contents, catalog.kind.arrays_stored[0]
    soundtrack, own = catalog.kind.soundtrack(contents.layout), _place_of(catalog, bundle, uid)
    if not (soundtrack and own):
        return
    shards = [
        TokenShard.of(each, main, contents.bundles[each.bundle].parts[each.part], soundtrack)
        for each in contents.shards
    ]
    recordings = Recordings(catalog.store, shards, write=False)
    found = similar.find_copies(_Corpus(recordings, progress), map(str, range(len(shards))), [recordings.tokens(*own)])
    for _, (part, item), offset, score in found:
        other = int(part), item
        shown = None if other == own else _first_shown(catalog, shards[int(part)].bundle, recordings.uid(*other))
        if shown:
            frames = offset + recordings.start(*own) - recordings.start(*other)
            yield shown | {"offset": round(frames / soundtrack.rate_hz, 2), "score": round(score, 2)}


def _first_shown(catalog: Catalog, bundle: str, uid: str) -> Json | None:
    """Return the first stored row of a recording that has not been taken down, and a kept one if there is one."""
    stored = [each for each in _items(catalog, bundle, uid, _MOST_COPIES) if each.get("is_stored", True)]
    return min(stored, key=lambda each: "reason" in each, default=None)


def _place_of(catalog: Catalog, bundle: str, uid: str) -> tuple[int, int] | None:
    """Return the shard and the item of a recording, unless it has no stored row that may be shown."""
    if not _first_shown(catalog, bundle, uid):
        return None
    kept, dropped = _tests(catalog, bundle, uid)
    parts = catalog.query(
        f"SELECT {catalog.value('part')} AS part FROM {catalog.rows} WHERE {kept.text} "
        f"UNION SELECT part FROM {catalog.drops} WHERE {dropped.text} ORDER BY part",
        kept.values + dropped.values,
    )
    for number in (catalog.shard_numbers[bundle, each["part"]] for each in parts):
        rows = catalog.store.table(catalog.contents.shards[number].rows, ["item", "uid"])
        for item in rows["item"].filter(among(rows["uid"], [uid])).to_pylist():
            return number, item
    return None
