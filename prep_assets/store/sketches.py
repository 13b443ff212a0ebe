"""What `takedown --similar` keeps of its recordings, so that builds know their near copies: see `similar.sketches`.

Sketches lie beside the takedown that names them, since readers load every takedown and need no sketch.
"""

from collections.abc import Iterable

from msgspec import Struct

from prep_assets.errors import StorageError
from prep_assets.store import Store, format, paths
from prep_assets.store.format import Document
from prep_assets.store.hashing import digest


class Sketch(Struct, frozen=True, order=True):
    uid: str
    rate_hz: float
    start: int
    """The frame of the recording at which `hashes` start."""
    hashes: bytes


class Sketches(Document):
    recordings: list[Sketch]


def save_sketches(store: Store, sketches: Iterable[Sketch]) -> str:
    """Store some sketches twice, since a purge leaves nothing to make them from. Returns their name."""
    document = Sketches(sorted(sketches))
    name = digest(format.encode(document))
    for path in paths.sketch_copies(name):
        store.save(path, document)
    return name


def load_sketches(store: Store, name: str) -> list[Sketch]:
    for path in paths.sketch_copies(name):
        if document := store.load_or_none(path, Sketches):
            return document.recordings
    raise StorageError(
        f"{store.root / paths.sketch_copies(name)[0]} and its copy are missing or damaged, so near copies of what was "
        "taken down cannot be kept out. Restore either from a backup. Or, to let such copies in, delete both copies of "
        f"the takedown in {store.root / paths.TAKEDOWNS} that has {name} as its `sketches`."
    )
