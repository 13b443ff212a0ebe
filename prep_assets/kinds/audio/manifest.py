"""Finds the recording that each record of an `audio` bundle's manifests and overlays is about."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from prep_assets.audio.names import is_audio, tidy, uid_of
from prep_assets.backends import Location
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.json import Complain, Notice, as_uid
from prep_assets.kinds.audio import survey
from prep_assets.kinds.base import Part
from prep_assets.records.join import ids_of, targets_in
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.names import AmbiguousNameError, Names, Target, spellings, split_stretch, stem_of
from prep_assets.records.record import Record
from prep_assets.records.schema import tidy_name


def placed_records(
    finder: "Finder", tables: Iterable[ManifestFile], overlays: list[ManifestFile], warn: Complain
) -> Iterator[Record]:
    """Yield the records of the manifests and then of the overlays, each with its uid and its part."""
    lines = defaultdict[str, list[Record]](list)
    for table in tables:
        for record in _table_records(table, finder, warn):
            if overlays and (record.id or record.is_stretch):
                lines[record.uid].append(replace(record, fields={"duration": record.fields.get("duration")}))
            yield record
    by_id = Names((), (pair for uid, own in lines.items() for pair in targets_in(uid, {"names": ids_of(uid, own)})))
    for overlay in overlays:
        for record in overlay.records(warn):
            yield _placed_overlay(record, finder, by_id)


def _table_records(table: ManifestFile, finder: "Finder", warn: Complain) -> Iterator[Record]:
    """Yield a record for each file or stretch. One whose file is absent goes to the part that it would be in."""
    label, name = table.reader.label, finder.name_of(table.location)
    folder = posixpath.dirname(name)
    scope = folder if survey.is_metadata(name) else ""
    filled, has_any, inside = set[str](), False, _shared_from_above(table, finder)
    for record in table.records(warn):
        path, stretch = finder.split(tidy_name(record.uid), folder)
        record.path = path
        if inside and _is_relative(path):
            if not path.startswith(inside):
                continue
            path = finder.whole_path(path.removeprefix(inside))
        uids = finder.find(path, folder, scope)
        if not uids and (shard := as_uid(record.fields.get("shard_id"))):
            uids = finder.find_in_shard(record.path, shard, folder)
        filled.update(key for key, value in record.fields.items() if value)
        if len(uids) != 1:
            record.fields, record.candidates, uids = {}, tuple(uids[:4]), [finder.expected(path, folder)]
        record.part, has_any = finder.part_of(uids[0]), True
        yield Target(uids[0], stretch).locate(record)
    if not has_any:
        raise CorruptError(f"{label} has no usable record: none of its paths starts with {inside}. Check `manifest`.")
    if filled and "text" not in filled and survey.is_metadata(label):
        warn(Notice(f"{label} gives no text. If one of {abbreviate(sorted(filled))} holds it, rename that to `text`"))


def _shared_from_above(table: ManifestFile, finder: "Finder") -> str:
    """Return the bundle's path from the table's folder, if the table lies above it and its paths start there.

    The records of other folders are then not this bundle's, though their files may have the same names. The first line
    that is about this bundle tells.
    """
    above = table.location.parent
    inside = finder.path_from(above)
    if not inside:
        return ""
    with table.location.open(table.version) as file:
        paths = (tidy_name(record.uid) for record in table.reader.read(file, lambda _: None))
        for number, path in enumerate(filter(_is_relative, paths)):
            if path.startswith(inside):
                return "" if finder.has(path) else inside
            if finder.has(path):
                if not (above / path).stat():
                    return ""
            elif not number and "/" in path and survey.is_metadata(table.reader.label) and (above / path).stat():
                return inside
    return ""


def _is_relative(path: str) -> bool:
    """Tell whether a path leads down from some folder, and not from a root, a drive, a bucket or further up."""
    return not re.match(r"/|\.\.|\w+:/", path)


def _placed_overlay(record: Record, finder: "Finder", by_id: Names) -> Record:
    """Look up an overlay's line by its id and its file. One that names no recording is counted as such."""

    def targets_of(name: str) -> list[Target]:
        path, stretch = finder.split(tidy_name(name), "")
        uids, given = finder.find(path), by_id.targets(name)
        if finder.has(path):  # A uid means all of itself, even if one of its stretches has that id.
            given = [target for target in given if target.uid not in uids]
        named = {target.uid for target in given}
        return given + [Target(uid, stretch) for uid in uids if uid not in named]

    targets, of_file = targets_of(record.uid), targets_of(record.path) if record.path else []
    agreed = [target for target in targets if target.uid in {each.uid for each in of_file}]
    targets = agreed or [*targets, *of_file]
    if len(targets) > 1:
        raise CorruptError(f"{record.where}: {AmbiguousNameError(record.uid, targets)}")
    if targets:
        record.part = finder.part_of(targets[0].uid)
        targets[0].locate(record)
    return record


class Finder:
    """Finds a bundle's recordings by the paths that records give. It reads no tar, and so trusts a path into one."""

    def __init__(self, root: Location, parts: Iterable[Part], count: int) -> None:
        self._root = f"{str(root).rstrip('/')}/"
        listed = [name for part in parts for name in part.inputs]
        self._files, self._count = sorted(filter(is_audio, listed)), count
        self._tars = {survey.tar_folder(name): name for name in listed if survey.is_tar(name)}
        self._uids = set(map(uid_of, self._files))
        self._shards = defaultdict[str, list[str]](list)
        for folder in self._tars:
            if number := re.search(r"(?<![0-9])0*([0-9]+)$", folder):
                self._shards[number[1]].append(folder)
        self._names_below = cache(self._names)

    def _names(self, folder: str) -> Names:
        first, stop = (bisect_left(self._files, folder + end) for end in "/0")  # `0` follows `/`.
        return Names(self._files[first:stop] if folder else self._files)

    def split(self, name: str, folder: str) -> Target:
        """Split the times off a name such as `ep1#t=3,5`, unless a file has that very name."""
        target = split_stretch(name)
        return Target(name) if target.stretch and self.expected(name, folder) in self._uids else target

    def find(self, path: str, folder: str = "", scope: str = "") -> list[str]:
        """Return the uids that a path in a table in `folder` may mean, among the files in `scope`."""
        for start in (folder, scope):
            uid = self.expected(path, start)
            if uid in self._uids or self.tar_of(uid):
                return [uid]
        if path.startswith(self._root):
            return []
        if files := self._names_below(scope).matches(path):
            return sorted(set(map(uid_of, files)))
        endings = spellings(stem_of(path)) if self._tars else ()
        return [uid for uid in endings if self.tar_of(uid)][:1]

    def find_in_shard(self, path: str, shard: str, folder: str) -> list[str]:
        """Return the uids that a record of NeMo's tarred datasets may mean, which gives its tar's number."""
        tars = self._shards.get(shard, [])
        near = [tar for tar in tars if posixpath.dirname(tar) == folder]
        return [self.expected(path, tar) for tar in near or tars]

    def expected(self, path: str, folder: str) -> str:
        """Return the uid that a path has if it is right as it stands."""
        if path.startswith(self._root):
            return stem_of(path.removeprefix(self._root))
        return stem_of(path if "://" in path else tidy(posixpath.join(folder, path)))

    def name_of(self, place: Location) -> str:
        """Return a file's path in the bundle's folder, or nothing if it lies elsewhere."""
        return str(place).removeprefix(self._root) if str(place).startswith(self._root) else ""

    def path_from(self, folder: Location) -> str:
        """Return the bundle's path below `folder`, with a slash at its end, or nothing if it does not lie there."""
        above = f"{str(folder).rstrip('/')}/"
        return self._root.removeprefix(above) if self._root.startswith(above) else ""

    def has(self, path: str) -> bool:
        return self.expected(path, "") in self._uids

    def whole_path(self, name: str) -> str:
        return self._root + name

    def tar_of(self, uid: str) -> str | None:
        return next((self._tars[each] for each in survey.folders_above(uid) if each in self._tars), None)

    def part_of(self, uid: str) -> str:
        return (uid not in self._uids and self.tar_of(uid)) or survey.part_of(uid, self._count)
