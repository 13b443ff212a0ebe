"""The one rule that turns a name into a uid, for manifests, overlays, scores and commands alike. No I/O.

The uid `talks/ep1` is also named by its file, `talks/ep1.wav`; by a longer path, such as `D:\\corpus\\talks\\ep1.wav`;
and by either with its accents composed or apart. `talks/ep1#t=3.2,5.2` names a stretch of it.

`spellings` is the rule for a caller that can only ask whether a uid exists. `Names` is for one that can list the uids,
and so also knows a name that leaves folders out, an id that a manifest gave, and a name that fits two uids.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from prep_assets.audio.names import EXTENSIONS, tidy
from prep_assets.errors import ConfigError, abbreviate
from prep_assets.records.record import Record, Stretch
from prep_assets.store.exclusions import STRETCH_MARK, stretch_uid

_EXTENSIONS = frozenset({*EXTENSIONS, ".pcm", ".raw", ".npy", ".npz", ".pt"})
_SECONDS = r"[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+"
_TIMES = re.compile(rf"({_SECONDS})?(?:,({_SECONDS})?)?")
_is_plain = re.compile(r"[0-9A-Za-z_-]*").fullmatch


class Target(NamedTuple):
    """What a name means: a uid, or a stretch of one."""

    uid: str
    stretch: Stretch | None = None

    def __str__(self) -> str:
        return stretch_uid(self.uid, self.stretch.start, self.stretch.end) if self.stretch else self.uid

    def locate(self, record: Record) -> Record:
        """Make a record be about this target, which its name means. Times that its line gives stay."""
        record.uid = self.uid
        if self.stretch and not record.is_stretch:
            record.start, record.end, record.channels = self.stretch
        return record


class AmbiguousNameError(ConfigError):
    def __init__(self, name: str, candidates: Iterable[object]) -> None:
        listed = abbreviate(sorted(map(str, candidates)))
        super().__init__(f"{name!r:.200} may mean {listed}. Name one of those.")


def split_stretch(name: str) -> Target:
    """Split `ep1#t=3.2,5.2` into `ep1` and its times. Any other name has no stretch."""
    whole, _, times = name.rpartition(STRETCH_MARK)
    found = _TIMES.fullmatch(times) if whole else None
    if not found or not any(found.groups()):
        return Target(name)
    start, end = found.groups()
    return Target(whole, Stretch(float(start or 0), float(end) if end else None))


def stem_of(name: str) -> str:
    """Return a name less its extension, if that is one of audio or of arrays. Any other dot is part of the name."""
    stem, extension = posixpath.splitext(name)
    return stem if extension.lower() in _EXTENSIONS else name


def comparable(name: str) -> str:
    """Return a name's stem with its accents composed, since macOS spells them apart in file names."""
    return unicodedata.normalize("NFC", stem_of(name))


def leaf_of(name: str) -> str:
    """Return what a uid has in common with its every path: the last step, less any stretch and extensions."""
    if _is_plain(name):
        return name
    leaf = unicodedata.normalize("NFC", posixpath.basename(tidy(split_stretch(name).uid)))
    while leaf != stem_of(leaf):
        leaf = stem_of(leaf)
    return leaf


def spellings(name: str) -> Iterator[str]:
    """Yield the uids that a name may mean, the likeliest first: itself, and then ever shorter endings of its path."""
    yield name
    if _is_plain(name):
        return
    steps = tidy(name).split("/")
    for first in range(len(steps)):
        ending = "/".join(steps[first:])
        for each in (ending, stem_of(ending)):
            yield from dict.fromkeys([each, unicodedata.normalize("NFC", each), unicodedata.normalize("NFD", each)])


def may_be_one_file(first: str, second: str) -> bool:
    """Return whether one of two paths ends with the other, extensions aside."""
    stems = (re.sub(r"^(\.\./|/)*", "/", comparable(tidy(path)), count=1) for path in (first, second))
    shorter, longer = sorted(stems, key=len)
    return longer.endswith(shorter)


class Names:
    """Looks names up among some uids, or among files that are given as paths below one root.

    `ids` pairs each id that a manifest gave with what it is the id of. To look up a few names among millions of uids,
    pass the `leaf_of` each as `leaves`: only the uids that they may mean are then held.
    """

    def __init__(
        self, uids: Iterable[str], ids: Iterable[tuple[str, Target]] = (), *, leaves: Container[str] | None = None
    ) -> None:
        self._by_stem = defaultdict[str, list[str]](list)
        self._folders: set[str] = set()
        for uid in uids:
            if "/" in uid:
                self._folders.add(unicodedata.normalize("NFC", uid.rpartition("/")[0]))
            if leaves is None or leaf_of(uid) in leaves:
                self._by_stem[comparable(uid)].append(uid)
        self._by_id = defaultdict[str, set[Target]](set)
        for name, target in ids:
            if leaves is None or leaf_of(name) in leaves:
                self._by_id[unicodedata.normalize("NFC", name)].add(target)

    def find(self, name: str) -> Target | None:
        """Return what a name means, or None if it means nothing. Two candidates raise `AmbiguousNameError`."""
        found = self.targets(name)
        if len(found) > 1:
            raise AmbiguousNameError(name, found)
        return found[0] if found else None

    def targets(self, name: str) -> list[Target]:
        """Return all that a name may mean. A uid always means itself, and an id that its stretches share means it."""
        if self._has(name):
            return [Target(name)]
        whole, stretch = split_stretch(name)
        if stretch and self._has(whole):
            return [Target(whole, stretch)]
        by_id = self._by_id.get(unicodedata.normalize("NFC", whole), set())
        if stretch or len(by_id) > 1:
            by_id = {Target(each.uid, stretch) for each in by_id}
        named = {each.uid for each in by_id}
        by_path = [Target(uid, stretch) for uid in self.matches(whole) if uid not in named]
        return sorted([*by_id, *by_path], key=str)

    def matches(self, written: str) -> list[str]:
        """Return the uids that a path may mean.

        A path may start above the root, as on the machine that wrote it, and its longest ending that lies in one of
        the uids' folders counts. Or it may leave folders out, and then means every uid that ends with it.
        Extensions only tell apart uids that are otherwise alike.
        """
        path = tidy(written)
        for exact in (path, stem_of(path)):
            if self._has(exact):
                return [exact]
        stem = comparable(path)
        # The uid of `song.mp3.wav` looks like a file's name itself.
        found = self._by_stem.get(stem) or self._inexact(stem) or self._ending_in_extension(stem)
        if len(found) > 1 and len(set(map(stem_of, found))) == 1:
            found = [uid for uid in found if posixpath.basename(uid) == posixpath.basename(path)] or found
        return sorted(set(found))

    def _has(self, uid: str) -> bool:
        return uid in self._by_stem.get(comparable(uid), ())

    def _inexact(self, stem: str) -> list[str]:
        *folders, name = stem.split("/")
        for first in range(len(folders)):
            folder = "/".join(folders[first:])
            if folder and folder in self._folders:
                return self._by_stem.get(f"{folder}/{name}", [])
        longer = [each for each in self._nested.get(name, ()) if each.endswith(f"/{stem}")]
        return [uid for each in longer or [name] for uid in self._by_stem.get(each, ())]

    def _ending_in_extension(self, stem: str) -> list[str]:
        if stem == stem_of(stem):
            return []
        found = self._by_stem.get(stem_of(stem)) or self._inexact(stem_of(stem))
        return [uid for uid in found if uid.endswith(posixpath.splitext(stem)[1])]

    @cached_property
    def _nested(self) -> dict[str, list[str]]:
        """The stems that lie in a folder, by their last step."""
        by_name = defaultdict(list)
        for stem in self._by_stem:
            if "/" in stem:
                by_name[posixpath.basename(stem)].append(stem)
        return by_name


class RowTimes:
    """Finds, among the rows of one uid, those that a stretch names: with its start and end, to within a frame."""

    def __init__(self, rows: Iterable[Stretch], rate_hz: float) -> None:
        self._slack_s = max(1 / rate_hz, 0.01) + 1e-6  # Metadata has times to a hundredth of a second.
        self._by_start = defaultdict[int, list[tuple[int, Stretch]]](list)
        for number, row in enumerate(rows):
            self._by_start[int(row.start / self._slack_s)].append((number, row))

    def named_by(self, stretch: Stretch) -> list[int]:
        """Return the numbers of the rows. A stretch with no end names a row by its start alone.

        There are several only if they are equally near.
        """
        step, distances = int(stretch.start / self._slack_s), {}
        for number, row in (each for near in (step - 1, step, step + 1) for each in self._by_start.get(near, ())):
            if stretch.channels and row.channels and not set(row.channels) <= set(stretch.channels):
                continue
            distance = abs(row.start - stretch.start)
            if stretch.end is not None and row.end is not None:
                distance = max(distance, abs(row.end - stretch.end))
            if distance <= self._slack_s:
                distances[number] = round(distance, 6)
        nearest = min(distances.values(), default=None)
        return sorted(number for number, distance in distances.items() if distance == nearest)
