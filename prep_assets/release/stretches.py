"""Says where a stored row lies in its recording, and names a row that is a stretch, as in `ep1#t=3.2,5.2`."""

from functools import lru_cache
from typing import Any

from prep_assets.config.fields import IS_STRETCH
from prep_assets.inputs.json import loads
from prep_assets.records.names import Target
from prep_assets.records.record import Stretch, finite_float
from prep_assets.store import Store
from prep_assets.store.format import Contents, Shard

CHANNEL = "channel"
"""The key of metadata that lists the channels of a row, if its record names any."""


def stretch_of(meta: dict[str, Any]) -> Stretch | None:
    """Return where a row lies in its recording, if its kind says."""
    start, end = finite_float(meta.get("start_s")), finite_float(meta.get("end_s"))
    return None if start is None else Stretch(start, end, channels_in(meta.get(CHANNEL)))


def channels_in(value: Any) -> tuple[int, ...]:
    """Read a row's `CHANNEL`. A user's own field of that name may hold anything, so only numbers count."""
    listed = value if isinstance(value, list) else [value]
    return tuple(int(each) for each in listed if str(each).isdecimal())


class StretchNames:
    """Names the rows of a release that are stretches. Only their shards say which are, so the last few are kept."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self._store = store
        self._shards = {(shard.bundle, shard.part): shard for shard in contents.shards if shard.has_stretches}
        self._stretches_in = lru_cache(maxsize=4)(self._read)

    def of(self, shard: Shard, uid: str, segment: int) -> str | None:
        stretch = self.find(shard.bundle, shard.part, uid, segment)
        return str(Target(uid, stretch)) if stretch else None

    def find(self, bundle: str, part: str, uid: str, segment: int) -> Stretch | None:
        return self._stretches_in(bundle, part).get((uid, segment)) if (bundle, part) in self._shards else None

    def added_to(self, drop: dict[str, Any]) -> dict[str, Any]:
        """Give a drop or a leak of the index stage the key `stretch`, if it is of one."""
        stretch = self.find(drop["bundle"], drop["part"], drop["uid"], drop["segment"])
        return drop | {"stretch": str(Target(drop["uid"], stretch))} if stretch else drop

    def _read(self, bundle: str, part: str) -> dict[tuple[str, int], Stretch | None]:
        rows = self._store.table(self._shards[bundle, part].rows, ["uid", "segment", "meta", IS_STRETCH])
        stretches = rows.filter(rows[IS_STRETCH]).to_pylist()
        return {(row["uid"], row["segment"]): stretch_of(loads(row["meta"])) for row in stretches}
