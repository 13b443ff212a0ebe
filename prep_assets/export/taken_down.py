"""Names what a release holds that has been taken down, since no new copy of that is made by default."""

from collections.abc import Callable

from prep_assets.errors import abbreviate
from prep_assets.store import Store
from prep_assets.store.format import Contents, File, Release
from prep_assets.store.tables import from_parquet
from prep_assets.store.taken_down import taken_down_rows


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
