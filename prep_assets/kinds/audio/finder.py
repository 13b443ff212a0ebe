"""Finds the recording of an `audio` bundle that a path or an id means."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from functools import cache, cached_property

from prep_assets.audio.names import is_audio, tidy, uid_of
from prep_assets.backends import Location
from prep_assets.kinds.audio.source import member_names
from prep_assets.kinds.audio.survey import is_archive, part_of
from prep_assets.kinds.base import Part
from prep_assets.records.accounting import leaf_key
from prep_assets.records.files import archive_folder, is_tar
from prep_assets.records.folders import folders_above
from prep_assets.records.names import Names, Target, spellings, split_stretch, stem_of
from prep_assets.records.schema import tidy_name


class Finder:
    """Finds recordings by the paths that records give. It trusts a path into an archive, and so need not read that."""

    def __init__(self, root: Location, parts: Collection[Part], count: int) -> None:
        self._root = root.prefix
        self.entries = {name: part.inputs[name] for part in parts for name in filter(is_audio, part.listings)}
        self._files, self._count = sorted(self.entries), count
        self._archives = {archive_folder(part.key): part.key for part in parts if is_archive(part.key)}
        self.files = {uid_of(name): name for name in self._files}
        """The file of each uid that is in no archive."""
        self._location, self._tars = root, [part for part in parts if is_tar(part.key)]
        self._shards = defaultdict[str, list[str]](list)
        for folder in self._archives:
            if number := re.search(r"(?<![0-9])0*([0-9]+)$", folder):
                self._shards[number[1]].append(folder)
        self._names_below = cache(self._names)

    def _names(self, folder: str) -> Names:
        return Names(self._files[self._below(folder)])

    def _below(self, folder: str) -> slice:
        first, stop = (bisect_left(self._files, folder + end) for end in "/0")  # `0` follows `/`.
        return slice(first, stop) if folder else slice(0, len(self._files))

    def scope_of(self, table: str) -> str:
        """Return the nearest folder above a table that holds recordings. Its names mean those before any others."""
        for folder in folders_above(table):
            below = self._below(folder)
            if below.start < below.stop or folder in self._archive_folders:
                return folder
        return ""

    @cached_property
    def _archive_folders(self) -> set[str]:
        return {folder for archive in self._archives for folder in folders_above(archive)}

    @cached_property
    def leaves(self) -> set[str]:
        """The `leaf_key` of each recording. `CorpusRecords` adds those of the ids that tables give."""
        return set(map(leaf_key, self._files))

    @property
    def has_archives(self) -> bool:
        return bool(self._archives)

    def may_have(self, name: str) -> bool:
        """Tell quickly whether a name looks like that of a recording."""
        return leaf_key(name) in self.leaves or (self.has_archives and is_audio(name))

    def split(self, name: str, folder: str) -> Target:
        """Split the times off a name such as `ep1#t=3,5`, unless a file has that very name."""
        target = split_stretch(name)
        return Target(name) if target.stretch and self.expected(name, folder) in self.files else target

    def find(self, path: str, folder: str = "", scope: str = "") -> list[str]:
        """Return the uids that a path in a table in `folder` may mean, among the files in `scope`."""
        for start in (folder, scope):
            uid = self.expected(path, start)
            if uid in self.files or self.archive_of(uid):
                return [uid]
        if path.startswith(self._root):
            return []
        if files := self._names_below(scope).matches(path):
            return sorted(set(map(uid_of, files)))
        endings = spellings(stem_of(path)) if self._archives else ()
        return [uid for uid in endings if self.archive_of(uid)][:1]

    def find_in_shard(self, path: str, shard: str, scope: str) -> list[str]:
        """Return the uids that a record of NeMo's tarred datasets may mean, which gives its tar's number."""
        tars = self._shards.get(shard, [])
        near = [tar for tar in tars if posixpath.dirname(tar) == scope]
        return [self.expected(path, tar) for tar in near or tars]

    def find_in_tars(self, path: str) -> list[str]:
        """Return the members that a name may mean though it leaves out their tar. The first call reads every tar."""
        return sorted(set(map(uid_of, self._members.matches(path))))

    @cached_property
    def _members(self) -> Names:
        return Names(name for part in self._tars for name in member_names(self._location, part))

    def expected(self, path: str, folder: str) -> str:
        """Return the uid that a path has if it is right as it stands."""
        if path.startswith(self._root):
            return stem_of(path.removeprefix(self._root))
        return stem_of(path if "://" in path else tidy(posixpath.join(folder, path)))

    def path_from(self, folder: Location) -> str:
        """Return the bundle's path below `folder`, with a slash at its end, or nothing if it does not lie there."""
        return self._root.removeprefix(folder.prefix) if self._root.startswith(folder.prefix) else ""

    def has(self, path: str) -> bool:
        return self.expected(path, "") in self.files

    def whole_path(self, name: str) -> str:
        return self._root + name

    def archive_of(self, uid: str) -> str | None:
        return next((self._archives[each] for each in folders_above(uid) if each in self._archives), None)

    def part_of(self, uid: str) -> str:
        return (uid not in self.files and self.archive_of(uid)) or part_of(uid, self._count)

    def targets(self, name: str, by_id: Names, folder: str = "", scope: str = "") -> list[Target]:
        """Return all that a name may mean: as a path, and as an id that a manifest gave."""
        path, stretch = self.split(tidy_name(name), folder)
        uids, given = self.find(path, folder, scope), by_id.targets(name)
        if self.has(path):  # A uid means all of itself, even if one of its stretches has that id.
            given = [target for target in given if target.uid not in uids]
        named = {target.uid for target in given}
        return given + [Target(uid, stretch) for uid in uids if uid not in named]
