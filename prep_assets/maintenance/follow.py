"""Makes a store that `pull` made follow the takedowns and purges of its source."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from prep_assets.config.fields import fields_of_rows, has_values
from prep_assets.config.project import Project
from prep_assets.engine.identities import released_bundles
from prep_assets.engine.takedowns import Takedowns, for_bundle
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import ALL_OF_IT, Exclusions, whole_of
from prep_assets.store.format import Contents, Release, Shard
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.known_bundles import load_known_bundles, save_known_bundles
from prep_assets.store.purges import add_purge, load_purges
from prep_assets.store.tables import open_parquet
from prep_assets.store.takedown_format import BundleId, Takedown, Times
from prep_assets.store.taken_down import covered_rows, describe_taken_down, rows_at
from prep_assets.takedown.exports import ExportSearch, search_exports


class _GoneRow(NamedTuple):
    shard: Shard
    uid: str
    times: list[Times]
    """What is gone of the uid."""


def copy_takedowns(source: Store, copy: Store) -> None:
    """Copy the records as they are, since a release lists by name those that it has applied."""
    if bundles := load_known_bundles(source):
        save_known_bundles(copy, bundles)
    for path in source.takedown_paths():
        lacking = [each for each in paths.takedown_copies(paths.stem(path)) if not copy.load_or_none(each, Takedown)]
        if lacking:
            source.load(path, Takedown)  # Raises if it is damaged.
            data = (source.root / path).read()
            for each in lacking:
                (copy.root / each).write(data)
    copy.save_takedown_list()


class Follower:
    """Finds what must go from a copy that has its source's takedowns."""

    def __init__(self, project: Project, inventory: Inventory) -> None:
        self._project, self._source = project, project.store
        self._inventory, self._copy = inventory, inventory.store
        self._purges = load_purges(self._source)
        self.purged_releases: list[ListedRelease] = []
        """Those that a purge has removed from the source, or would have if `gc` had not come first."""
        self._unsearched: list[tuple[Release, Contents]] = []
        """The others that the source no longer has. A takedown may not have searched them."""
        for listed in inventory.releases if self._copy.takedown_paths() else ():
            if listed.release:
                self._classify(listed, listed.release)

    @cached_property
    def _takedowns(self) -> Takedowns:
        return Takedowns(self._project)

    @cached_property
    def _purged(self) -> Takedowns:
        return self._takedowns.only(takedown for purge in self._purges for takedown in purge.takedowns)

    def _classify(self, listed: ListedRelease, release: Release) -> None:
        theirs = self._source.load_or_none(listed.path, Release)
        is_ours = theirs.contents == release.contents if theirs else self._source.release_numbers(release.dataset)
        if not is_ours:  # It was pulled from another store.
            return
        tombstone = self._source.tombstone(release.dataset, release.number)
        if tombstone and tombstone.reason == "takedown":
            self.purged_releases.append(listed)
        elif (tombstone or not theirs) and (contents := self._inventory.contents(listed)):
            if next(self._search(contents, self._purged.excluded_from(release)), None):
                self.purged_releases.append(listed)
            else:
                self._unsearched.append((release, contents))

    def record(self) -> None:
        """Record the purges, and what takedowns cover in the releases that they could not search, for readers."""
        for purge in self._purges:
            add_purge(self._copy, purge)
        if not self._unsearched:
            return
        takedowns, found = self._takedowns, defaultdict[BundleId, list[_GoneRow]](list)
        for release, contents in self._unsearched:
            bundles = released_bundles(release)
            for each in self._search(contents, takedowns.excluded_from(release)):
                found[bundles[each.shard.bundle]].append(each)
        for bundle, own in found.items():
            whole = {each.uid for each in own if ALL_OF_IT in each.times or whole_of(each.uid) != each.uid}
            stretches = {(each.uid, times) for each in own if each.uid not in whole for times in each.times}
            created, parts = max(each.created for each in takedowns.documents), {each.shard.part for each in own}
            takedown = Takedown(
                created, sorted(whole), None, {bundle.name: sorted(parts)}, stretches=sorted(stretches, key=repr)
            )
            self._copy.add_takedown(for_bundle(takedown, bundle))

    def _search(self, contents: Contents, excluded: Mapping[str, Exclusions]) -> Iterator[_GoneRow]:
        """Search every shard. A damaged one can serve no row, and `verify` reports it."""
        for shard in (each for each in contents.shards if excluded[each.bundle]):
            with suppress(MissingError, CorruptError):
                data, own = self._copy.get(shard.rows), excluded[shard.bundle]
                yield from (
                    _GoneRow(shard, row.uid, own.times(row.uid, row.identity)) for row in covered_rows(data, own)
                )
                if own.where:
                    file = open_parquet(data)
                    numbers = [n for n, fields in enumerate(fields_of_rows(file)) if has_values(fields, own.where)]
                    yield from (_GoneRow(shard, row.uid, [row.times]) for row in rows_at(file, numbers))

    def purged_exports(self) -> ExportSearch:
        """Search the exports that were made from the copy, of which the source knows nothing."""
        if not self._inventory.paths["export"] or not (self._purges or self.purged_releases):
            return ExportSearch()
        holding = {listed.release.contents.hash for listed in self.purged_releases if listed.release}
        releases = [*self._source.releases(), *self._copy.releases()]
        clean = {release.contents.hash for release, _ in self._inventory.kept_releases()} - holding
        project = Project.of_store(str(self._copy.root))
        return search_exports(project, self._inventory, self._purged, releases, clean=clean, holding=holding)

    def still_held(self, release: Release) -> str | None:
        """Say what a release of the copy stores that its readers leave out."""
        try:
            return describe_taken_down(self._copy, release, self._copy.contents(release))
        except (MissingError, CorruptError):  # `verify` reports it.
            return None
