"""The documents that record takedowns, and what builds have met of them. See `store.format` for all others."""

from collections.abc import Collection
from typing import Any, ClassVar

from msgspec import Struct

from prep_assets.store.format import Document
from prep_assets.store.hashing import fingerprint


class BundleId(Struct, frozen=True, order=True):
    """One alias of a bundle. Each of these may change while its identity stays: see `store.known_bundles`."""

    name: str
    source: str
    kind: str


class NearCopy(Struct):
    of: str
    """The uid that was named."""
    offset_s: float
    """The time in that one at which this starts."""
    score: float


Times = tuple[float, float | None]
"""A start and an end in a recording, in seconds. None is the recording's own end."""
Identity = tuple[int | None, int | None]
"""What tells a recording under any name: the `content` of its rows and their `file_hash`, where those are known."""
Where = dict[str, list[str]]
"""Fields that a row must all have, each with any of these values."""


class Mark(Struct, frozen=True, array_like=True):
    """A time that was taken down of the recording with this content, under whatever name."""

    uid: str
    """The name that it had then."""
    content: int
    """A row's `content`, or its `file_hash`."""
    times: Times


class Takedown(Document):
    """What stays out of every build from now on."""

    SINCE: ClassVar[int] = 3

    created: str
    uids: list[str]
    bundle: str | None
    """The bundle in which the names and `where` hold. None means every bundle."""
    held_by: dict[str, list[str]]
    """For each bundle, the parts that held any of it. Only those parts' build keys change."""
    kind: str | None = None
    """With no `bundle`, limits it to the bundles of this kind."""
    source: str | None = None
    """The `path` of `bundle`. With that and `kind`, it is the alias by which this refers to the bundle's identity."""
    spared: list[BundleId] = []
    """The bundles that were known to be others than `bundle`. `marks` hold in all but these."""
    hashed: list[int] = []
    """Further uids, each as its `hash64`, since they may be the very text that must go."""
    stretches: list[tuple[str, Times]] = []
    marks: list[Mark] = []
    where: Where = {}
    similar: dict[str, NearCopy] = {}
    """The uids whose `marks` are here because they are near copies."""
    sketches: str = ""
    """The name of the `store.sketches` whose near copies stay out of every bundle."""
    meanings: dict[str, list[str]] = {}
    """What its names meant that are no uids, such as a manifest's ids. After a purge nothing else says so."""
    is_searched: bool = True
    """False if a build found the `marks` of an earlier takedown's names. Then any older part may hold them."""

    @classmethod
    def upgraded(cls, older: dict[str, Any]) -> dict[str, Any]:
        """In formats 1 and 2, one that named a bundle has `data`: each uid with its content."""
        return older | {"marks": [(uid, content, (0.0, None)) for uid, content in older.get("data", ())]}

    @property
    def takes_anything(self) -> bool:
        return bool(self.uids or self.hashed or self.stretches or self.marks or self.where or self.sketches)

    @property
    def subject(self) -> str:
        """Fingerprint what it takes down."""
        return fingerprint(
            [self.uids, self.hashed, self.stretches, self.marks, self.where, *filter(None, [self.sketches])]
        )

    def parts_to_search(self, bundle: str, parts: Collection[str]) -> list[str]:
        """List those of a bundle's parts that may hold any of it, in a release that is older than it."""
        if self.is_searched:
            return [part for part in self.held_by.get(bundle, ()) if part in parts]
        return [] if any(each.name == bundle for each in self.spared) else list(parts)


class Sighting(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What a build left out of one uid for a takedown."""

    uid: str
    identity: Identity
    rows: tuple[Times, ...]
    near: NearCopy | None = None
    """What it sounds like, if that is why it was left out."""
    matched: tuple[tuple[str, Times], ...] = ()
    """The times that have the values of a takedown's `where`, each with the fingerprint of that."""


class Sightings(Document):
    """One part's. They tell which manifest records to redact, and what lies behind a name that was taken down."""

    part: str
    found: list[Sighting]
