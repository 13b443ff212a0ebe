"""Stores what each part's last build left out for a takedown, under the names that it has in that part.

A takedown knows a recording by its content, and a manifest knows it by its name. Sightings connect the two: the store's
copy of a manifest loses the words of what was sighted. The part is then built once more, from the redacted records.
Every build of a part sights afresh, so a name that comes to hold another recording gets its words back.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from prep_assets.backends import concurrently
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import ALL_OF_IT
from prep_assets.store.hashing import fingerprint
from prep_assets.store.takedown_format import Sighting, Sightings, Times


def load_sightings(store: Store, bundle: str) -> dict[str, list[Sighting]]:
    """Load a bundle's sightings, by part. Building makes again those that are damaged."""
    listed = [path for path in store.paths_in(paths.bundle(bundle).sightings) if paths.role_of(path) == "sightings"]
    loaded = concurrently(lambda path: store.load_or_none(path, Sightings), listed, when=store.root.remote)
    return {each.part: each.found for each in loaded if each}


def save_sightings(store: Store, bundle: str, part: str, sightings: Iterable[Sighting]) -> None:
    path, found = paths.bundle(bundle).sightings_in(part), _merged(sightings)
    if found:
        store.save(path, Sightings(part, found))
    else:
        (store.root / path).delete()


def digest_of(sightings: Iterable[Sighting]) -> str:
    found = _merged(sightings)
    return fingerprint(found) if found else ""


def _merged(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Return one for each uid, in an order that does not depend on how they were found."""
    last, rows = dict[str, Sighting](), defaultdict[str, set[Times]](set)
    for each in sightings:
        last[each.uid] = each
        rows[each.uid].update(each.rows)
    return [
        replace(last[uid], rows=(ALL_OF_IT,) if ALL_OF_IT in rows[uid] else tuple(sorted(rows[uid], key=repr)))
        for uid in sorted(last)
    ]
