"""The uids that takedowns keep out of one bundle."""

import re
from collections.abc import Iterable
from functools import cached_property

from prep_assets.store.hashing import fingerprint, hash64

TAKEN_DOWN = "taken_down"
TAKEN_DOWN_DETAIL = "excluded by a takedown"
"""The reason and the detail of every drop that a takedown causes."""

STRETCH_MARK = "#t="
STRETCH = STRETCH_MARK + r"[-0-9.]*,[-0-9.]*$"
"""How the uid of a stretch of a file ends: with its start and stop in seconds, as in a URL's media fragment."""


def stretch_uid(whole: str, start: float | None, stop: float | None) -> str:
    times = ("" if each is None else f"{each:.6f}".rstrip("0").rstrip(".") for each in (start, stop))
    return f"{whole}{STRETCH_MARK}{','.join(times)}"


def whole_of(uid: str) -> str:
    """Return the uid of the file that a stretch is cut from. Any other uid is returned as it is."""
    return re.sub(STRETCH, "", uid) if STRETCH_MARK in uid else uid


class Exclusions(frozenset[str]):
    """A set of uids, with their stretches and those known only by their hashes. `in` finds all; iteration does not."""

    hashes: frozenset[int] = frozenset()

    @classmethod
    def of(cls, uids: Iterable[str], hashes: Iterable[int] = ()) -> "Exclusions":
        exclusions = cls(uids)
        exclusions.hashes = frozenset(hashes)
        return exclusions

    def __contains__(self, uid: object) -> bool:
        return self._names(str(uid)) or (STRETCH_MARK in str(uid) and self._names(whole_of(str(uid))))

    def _names(self, uid: str) -> bool:
        return super().__contains__(uid) or (bool(self.hashes) and hash64(uid) in self.hashes)

    def __bool__(self) -> bool:
        return bool(len(self) or self.hashes)

    @cached_property
    def version(self) -> str:
        return fingerprint([sorted(self), sorted(self.hashes)]) if self else ""
